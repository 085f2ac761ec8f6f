#!/usr/bin/env bash
# Depthwise layers of 68, 96 and 1024 channels fail on a Xavier's DLA. Are they right here, and what is too big?
source "$(dirname "$0")/common.sh"
make_models depthwise

say "Compiled for the open NVDLA and simulated bit for bit, each layer is compared with the CPU's."
show pumice verify model.onnx --target nv_full --precision fp16 --against cpu --json verify.json

say "On a Xavier, TensorRT makes the loadable, and these widths have been reported to fail."
show pumice explain model.onnx --target xavier --precision fp16 --json xavier.json

say "They can be split into widths that were reported to work."
show pumice dla-prepare model.onnx --target xavier -o prepared.onnx --json prepared.json

say "A layer that really is too big comes with the arithmetic, and with what would fit."
show_refusal pumice build big.onnx --target xavier --precision fp16 --no-gpu-fallback -o big.engine
