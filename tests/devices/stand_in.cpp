// Two devices for PyTorch that keep their tensors in host memory and compute on the CPU.
// PyTorch reserves the PrivateUse1 backend for this. stand_in.py builds and names it.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <cstdlib>

namespace {

using at::Tensor;
using c10::Device;
using c10::Stream;
using std::optional;

constexpr auto kBackend = c10::DeviceType::PrivateUse1;
thread_local c10::DeviceIndex current = 0;

// Autograd starts one thread for each device that this counts. All work is done when a call
// returns, so a device has one stream and an event has always happened.
struct Devices final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kBackend; }
  c10::DeviceIndex deviceCount() const noexcept override { return 2; }
  Device getDevice() const override { return {kBackend, current}; }
  void setDevice(Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) current = device.index();
  }
  Device exchangeDevice(Device device) const override {
    const Device previous = getDevice();
    setDevice(device);
    return previous;
  }
  Stream getStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream getNewStream(Device device, int) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const override { return stream; }
  void record(void**, const Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  bool isStreamCapturing(const Stream&) const { return false; }  // Older versions do not ask.
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Devices);

struct Memory final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* start = bytes ? std::malloc(bytes) : nullptr;
    return {start, start, std::free, Device(kBackend, current)};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} memory;

struct Runtime final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, optional<at::ScalarType> dtype,
                     optional<at::Layout>, optional<Device> device, optional<bool>) {
  const c10::OptionalDeviceGuard there(device);
  const c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);
  return at::detail::empty_strided_generic(sizes, strides, &memory, keys,
                                           c10::dtype_or_default(dtype));
}

Tensor empty(at::IntArrayRef sizes, optional<at::ScalarType> dtype, optional<at::Layout>,
             optional<Device> device, optional<bool>, optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard there(device);
  const c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);
  return at::detail::empty_generic(sizes, &memory, keys, c10::dtype_or_default(dtype), format);
}

// Ops resize only the outputs that they are about to fill, so the old values are dropped.
const Tensor& resize(const Tensor& tensor, at::IntArrayRef sizes, optional<at::MemoryFormat>) {
  if (tensor.sizes() != sizes) {
    const Tensor fresh = empty(sizes, tensor.scalar_type(), {}, tensor.device(), {}, {});
    tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, fresh.strides(), 0);
  }
  return tensor;
}

Tensor seen_from_cpu(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.dtype());
}

Tensor copy(const Tensor& from, const Tensor& to, bool /*non_blocking*/) {
  if (to.numel() > 0) seen_from_cpu(to).copy_(seen_from_cpu(from));
  return to;
}

Tensor resize_and_copy(const Tensor& from, const Tensor& to) {
  return copy(from, resize(to, from.sizes(), {}), false);
}

void compute_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* arguments) {
  at::native::cpu_fallback(op, arguments);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, kernels) {
  c10::SetAllocator(kBackend, &memory);
  at::RegisterPrivateUse1HooksInterface(new Runtime);
  kernels.impl("empty.memory_format", empty);
  kernels.impl("empty_strided", empty_strided);
  kernels.impl("resize_", resize);
  kernels.impl("_copy_from", copy);
  kernels.impl("_copy_from_and_resize", resize_and_copy);
  kernels.impl("record_stream", [](Tensor&, Stream) {});
  // A view must share its base's memory, which a round trip through the CPU would not.
  kernels.impl("as_strided", at::native::as_strided_tensorimpl);
  kernels.impl("view", at::native::view);
  kernels.impl("_reshape_alias", at::native::_reshape_alias);
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, uncast) {
  uncast.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, others) {
  others.fallback(torch::CppFunction::makeFromBoxedFunction<&compute_on_cpu>());
}
