#!/usr/bin/env bash
# A 2:4 INT8 model gains nothing on an Orin. Which layers run sparse, and why do the others not?
source "$(dirname "$0")/common.sh"
make_models sparse_orin

say "model.onnx has five convolutions, and all but the stem were meant to be 2:4. INT8 needs scales first."
show pumice calibrate model.onnx --data samples.npy -o model.cache

say "For each layer: does the pattern hold, does Orin's DLA permit it, and is it used?"
show pumice explain model.onnx --target orin --calib model.cache --json dla.json

say "Each answer has its reason. This layer is 2:4 and permitted, and still gains nothing."
show pumice explain model.onnx --target orin --calib model.cache --layer small

say "Orin's GPU has other rules, and takes the layer that was too narrow for the DLA."
show pumice explain model.onnx --target sm_87 --precision int8 --calib model.cache --json gpu.json
