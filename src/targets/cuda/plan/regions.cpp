#include "targets/cuda/plan/regions.h"

#include "targets/cuda/plan/lowering.h"

namespace pumice::cuda {

Regions find_regions(const Lowering& /*lowering*/) {
  Regions regions;
  return regions;
}

}  // namespace pumice::cuda
