#include "targets/cpu/rules.h"

namespace pumice::cpu {

const Rule kViewRule(
    "cpu-view",
    "On the CPU, a reshape, transpose or slice is a view, and a concat's inputs are written in place, "
    "wherever the layout allows. They then cost no layer.");
const Rule kLayoutCopyRule(
    "cpu-layout",
    "A CPU kernel reads and writes its tensors where they lie, unless it needs them dense in "
    "another order of axes. Then it copies them.");
const Rule kPostOpsRule(
    "cpu-post-ops",
    "oneDNN applies a residual add and common activations as it stores a result; its ReLU and clip do not "
    "keep a NaN. Any other epilogue is a second pass over the result, within the same layer.");
const Rule kDirectKernelRule(
    "cpu-direct-kernel",
    "A convolution or a matrix product runs in one of oneDNN's direct kernels, unless it has "
    "none for the layer's types and sizes on this processor.");
const Rule kMergedGroupsRule(
    "cpu-merged-groups",
    "Groups that are narrower than the processor's vectors are merged, with zero weights "
    "between them, where that gives a direct kernel. A run whose data is not finite is done again without.");
const Rule kWinogradRule(
    "cpu-winograd",
    "A dense 3x3 convolution of stride 1 runs by Winograd's method, in FP32, where a cost model says that "
    "the multiplications saved outweigh the transforms and the larger weights. A tile whose data has a NaN, "
    "an infinity or a value that dwarfs its neighbours is computed again directly.");
const Rule kInt8Rule(
    "cpu-int8",
    "The CPU multiplies in INT8 where the data has one 8-bit scale and the weights are constant, "
    "symmetric INT8 with one scale or one for each filter.");
const Rule kInt8SplitRule(
    "cpu-int8-one-pass",
    "Without VNNI, a pair of 8-bit products can saturate 16 bits. Unless the data or the weights "
    "are known to fit 7 bits, each weight is split in two: exact, at twice the work.");
const Rule kNarrowFloatRule(
    "cpu-narrow-floats",
    "The CPU computes in FP32. Under FP16 it rounds what a GPU would store as FP16, to show a "
    "GPU's accuracy; under TF32 it rounds nothing.");
const Rule kSparseRule("cpu-sparse", "The CPU has no instructions for 2:4 weights, so it runs them dense.");

}  // namespace pumice::cpu
