#include "targets/cuda/plan/regions.h"

#include "targets/cuda/block/find_blocks.h"
#include "targets/cuda/plan/product.h"

namespace pumice::cuda {

Regions find_regions(const Lowering& lowering) {
  Regions regions;
  find_blocks(lowering, regions);
  find_stems(lowering, regions);
  find_pooled_products(lowering, regions);
  find_pooled_convolutions(lowering, regions);
  find_chained_products(lowering, regions);
  return regions;
}

}  // namespace pumice::cuda
