// From a program's IInt8Calibrator to scales.
#include <cstdio>
#include <mutex>

#include "build.h"

namespace nvinfer1::detail {
namespace {

/// A calibrator gives each batch once and Pumice reads it more than once, so they wait in a temporary file.
class CalibrationBatches {
 public:
  CalibrationBatches(IInt8Calibrator& calibrator, const pumice::Model& model,
                     const pumice::BuildOptions& options, const Memory& memory) {
    require(file_ != nullptr);
    std::vector<const char*> names;
    for (const pumice::DeclaredTensor& input : model.inputs()) {
      const bool has_chosen_type = options.io_types.contains(input.name);
      inputs_.push_back({input.name, has_chosen_type ? options.io_types.at(input.name) : input.type,
                         options.shapes.at(input.name)});
      names.push_back(input.name.c_str());
    }
    std::vector<void*> addresses(names.size());
    while (calibrator.getBatch(addresses.data(), names.data(), static_cast<int32_t>(names.size()))) {
      memory.wait_if_own_context(nullptr);
      starts_.push_back(ftello(file_.get()));
      for (std::size_t i = 0; i < inputs_.size(); ++i) {
        if (addresses[i] == nullptr)
          refuse("buffer-null", "the calibrator's getBatch gave no address for " + in_quotes(names[i]),
                 "set each of the bindings");
        const pumice::Bytes bytes =
            memory.read(addresses[i], inputs_[i].type, inputs_[i].shape, nullptr).bytes();
        require(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
      }
    }
    if (starts_.empty())
      refuse("data-count", "the calibrator gave neither a cache nor a batch",
             "make its getBatch give at least one batch of real data");
  }

  pumice::Samples samples() {
    return {std::ssize(starts_), [this](std::int64_t index) { return read(index); }};
  }

 private:
  static void require(bool has_worked) {
    if (!has_worked)
      throw pumice::Error(pumice::ErrorKind::RunFailed, "file-unwritable",
                          "the calibrator's batches cannot be kept in a temporary file",
                          "free some space in /tmp");
  }

  pumice::NamedTensors read(std::int64_t index) {
    const std::lock_guard lock(reading_);
    require(fseeko(file_.get(), starts_.at(index), SEEK_SET) == 0);
    pumice::NamedTensors batch;
    for (const pumice::DeclaredTensor& input : inputs_) {
      const pumice::Bytes& bytes =
          batch.try_emplace(input.name, input.type, input.shape).first->second.bytes();
      require(std::fread(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
    }
    return batch;
  }

  std::shared_ptr<std::FILE> file_{std::tmpfile(),
                                   [](std::FILE* file) { return file != nullptr ? std::fclose(file) : 0; }};
  std::vector<pumice::DeclaredTensor> inputs_;
  std::vector<off_t> starts_;
  std::mutex reading_;
};

}  // namespace

pumice::TensorNumbers calibrated_scales(IInt8Calibrator& calibrator, pumice::Model& model,
                                        const pumice::BuildOptions& options, const Memory& memory) {
  std::size_t length = 0;
  if (const void* cache = calibrator.readCalibrationCache(length); cache != nullptr && length != 0)
    return pumice::parse_calibration_cache({static_cast<const char*>(cache), length},
                                           "readCalibrationCache()");

  const bool is_minmax = calibrator.getAlgorithm() == CalibrationAlgoType::kMINMAX_CALIBRATION;
  const pumice::CalibrationMethod method =
      is_minmax ? pumice::CalibrationMethod::MinMax : pumice::CalibrationMethod::Entropy;
  CalibrationBatches batches(calibrator, model, options, memory);
  model.options() = options;
  model.learn_from(batches.samples(), {method});
  const std::string text = pumice::calibration_cache_text({method, model.options().calib});
  calibrator.writeCalibrationCache(text.data(), text.size());
  return model.options().calib;
}

}  // namespace nvinfer1::detail
