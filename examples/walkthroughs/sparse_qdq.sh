#!/usr/bin/env bash
# A detector has 2:4 weights behind Q/DQ nodes. Does it get sparse kernels, and what does forcing them do?
source "$(dirname "$0")/common.sh"
make_models sparse_qdq

say "sparse.onnx is a block of Tiny-YOLOv7. The pattern is found through its Q/DQ nodes, with no flag."
show pumice explain sparse.onnx --target sm_87 --json sparse.json

say "What sparse INT8 kernels gain on an Orin's GPU, by the cost model."
show pumice explain sparse.onnx --target sm_87 --vs-flags=--sparsity=off --json gain.json

say "dense.onnx is that block before pruning. Forcing it keeps the two largest of each four weights."
show pumice run dense.onnx --device cpu --sparsity force --input x.npy --output-dir forced
show pumice run sparse.onnx --device cpu --input x.npy --output-dir pruned
show diff --report-identical-files forced/output_0.npy pruned/output_0.npy
