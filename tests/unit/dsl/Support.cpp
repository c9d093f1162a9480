#include "tests/unit/dsl/Support.h"

#include "dsl/Frontend.h"

#include "llvm/ADT/STLExtras.h"

#include <filesystem>
#include <fstream>

namespace octile::dsl::test {

std::string readFile(const std::string &path) {
  std::ifstream file(OCTILE_SOURCE_DIR "/" + path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<std::string> examplePaths() {
  std::vector<std::string> paths;
  for (const auto &entry : std::filesystem::directory_iterator(OCTILE_SOURCE_DIR "/examples"))
    if (entry.path().extension() == ".oct")
      paths.push_back("examples/" + entry.path().filename().string());
  std::ranges::sort(paths);
  return paths;
}

/// The kernels of a spec. If it is refused, `errors` gets a line for the message and for each note.
static std::vector<Kernel> read(const std::string &text, const std::string &path,
                                std::string &errors) {
  static mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &error) {
    errors = error.str();
    for (const mlir::Diagnostic &note : error.getNotes())
      errors += "\n" + note.str();
  });
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(text, path), {});
  std::optional<Spec> spec = readSpec(sources, {}, context);
  if (spec && spec->kernels.empty())
    selectKernel(*spec, {}, context);
  return spec ? std::move(spec->kernels) : std::vector<Kernel>();
}

std::vector<Kernel> checkText(const std::string &text) {
  std::string errors;
  std::vector<Kernel> kernels = read(text, OCTILE_SOURCE_DIR "/examples/test.oct", errors);
  if (!errors.empty())
    throw std::invalid_argument(errors);
  return kernels;
}

Kernel example(const std::string &file, const std::string &name) {
  for (Kernel &kernel : checkText(readFile("examples/" + file)))
    if (kernel.name == name)
      return std::move(kernel);
  throw std::invalid_argument("no kernel " + name + " in " + file);
}

std::string errorIn(const std::string &text) {
  std::string errors;
  read(text, "test.oct", errors);
  return errors;
}

Tensors::Tensors(const Kernel &kernel, const Sizes &named) : kernel(kernel) {
  for (const Size &size : kernel.sizes)
    sizes.push_back(named.at(size.name));
  for (const Tensor &tensor : kernel.tensors) {
    TensorView view{nullptr, tensor.format, shapeOf(tensor, sizes), {}, int(tensor.major)};
    size_t rank = view.shape.size();
    view.strides.assign(rank, bitWidth(tensor.format) / 8);
    int64_t length = rank == 0 ? 1 : view.shape[tensor.major];
    int64_t bytes = (length * bitWidth(tensor.format) / 128 * 16) + 16;
    for (size_t axis = rank; axis-- > 0;)
      if (axis != tensor.major)
        view.strides[axis] = std::exchange(bytes, bytes * view.shape[axis]);
    view.data = buffers.emplace_back(bytes, std::byte{0xff}).data();
    views.push_back(std::move(view));
  }
}

Tensors::Tensors(const Tensors &other)
    : kernel(other.kernel), sizes(other.sizes), buffers(other.buffers), views(other.views) {
  for (auto [view, buffer] : llvm::zip(views, buffers))
    view.data = buffer.data();
}

const TensorView &Tensors::operator[](const std::string &name) const {
  return views.at(std::ranges::find(kernel.tensors, name, &Tensor::name) - kernel.tensors.begin());
}

double Tensors::get(const std::string &name, const Subscripts &subscripts) const {
  const TensorView &view = (*this)[name];
  uint32_t bits = view.read(view.bitOffset(subscripts));
  return view.format == Format::I32 ? double(int32_t(bits)) : decode(view.format, bits);
}

void Tensors::set(const std::string &name, const Subscripts &subscripts, double value) {
  const TensorView &view = (*this)[name];
  view.write(view.bitOffset(subscripts), encode(view.format, float(value)));
}

std::vector<double> Tensors::getAll(const std::string &name) const {
  std::vector<double> values((*this)[name].elementCount());
  for (auto [number, value] : llvm::enumerate(values))
    value = get(name, (*this)[name].subscriptsOf(number));
  return values;
}

void Tensors::setAll(const std::string &name, const std::vector<double> &values) {
  for (auto [number, value] : llvm::enumerate(values))
    set(name, (*this)[name].subscriptsOf(number), value);
}

Tensors Tensors::evaluated() const {
  Tensors after = *this;
  evaluate(kernel, sizes, after.views);
  return after;
}

} // namespace octile::dsl::test
