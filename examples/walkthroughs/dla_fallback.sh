#!/usr/bin/env bash
# Layers leave the DLA, and it holds only 8 subgraphs. Which leave, why, and how do they get back?
source "$(dirname "$0")/common.sh"
make_models dla_fallback

say "A core that does not exist is refused, with those that do."
show_refusal pumice build model.onnx --target xavier --precision fp16 --dla-core 64 -o model.engine

say "One flag gives FP16. Nine channel shuffles cut the model into ten pieces, and the heaviest eight stay."
show pumice explain model.onnx --target xavier --precision fp16 --json before.json

say "A shuffle can be folded into the weights beside it. The outputs stay the same, and nothing falls back."
show pumice dla-prepare model.onnx --target xavier -o prepared.onnx --json prepared.json
show pumice build prepared.onnx --target xavier --precision fp16 --no-gpu-fallback -o model.engine
