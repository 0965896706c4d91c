#include "model/io/state_dict_writer.h"

#include <ATen/ATen.h>
#include <caffe2/serialize/inline_container.h>

#include <cerrno>
#include <cstring>
#include <format>
#include <fstream>

#include "base/error.h"
#include "base/logging.h"
#include "model/formats/safetensors_writer.h"

namespace baton {
namespace {

// The functions below return pickle opcodes of protocol 2, the subset that torch.load() accepts
// with weights_only=True. Numbers are little-endian, as on every supported host.

template <typename Number>
std::string GetBytes(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string PickleString(const std::string& text) {  // BINUNICODE
  return "X" + GetBytes(static_cast<uint32_t>(text.size())) + text;
}

std::string PickleInteger(int64_t value) { return "\x8a\x08" + GetBytes(value); }  // LONG1

std::string PickleTuple(const std::string& items) { return "(" + items + "t"; }  // MARK, TUPLE

std::string PickleSizes(at::IntArrayRef sizes) {
  std::string items;
  for (const int64_t size : sizes) items += PickleInteger(size);
  return PickleTuple(items);
}

// _rebuild_tensor_v2(storage, 0, sizes, strides, False, OrderedDict()), where the storage is the
// archive's record "data/<storage_key>". The opcode c is GLOBAL, Q is BINPERSID and R is REDUCE.
std::string PickleTensor(const at::Tensor& tensor, const std::string& storage_key) {
  const std::string storage_class =
      tensor.scalar_type() == at::kDouble ? "ctorch\nDoubleStorage\n" : "ctorch\nFloatStorage\n";
  const std::string storage =
      PickleTuple(PickleString("storage") + storage_class + PickleString(storage_key) +
                  PickleString("cpu") + PickleInteger(tensor.numel()));
  return "ctorch._utils\n_rebuild_tensor_v2\n" +
         PickleTuple(storage + "Q" + PickleInteger(0) + PickleSizes(tensor.sizes()) +
                     PickleSizes(tensor.strides()) + "\x89" + "ccollections\nOrderedDict\n)R") +
         "R";
}

// PROTO 2, EMPTY_DICT, MARK, the keys and values in turn, SETITEMS, STOP.
std::string PickleDictionary(const std::string& items) { return "\x80\x02}(" + items + "u."; }

}  // namespace

at::Tensor ExportSource::ReadWeight(const WeightSpec& weight) const {
  return read_stored_weight(weight).to(is_fp64 ? at::kDouble : at::kFloat);
}

void WriteSafetensors(const std::filesystem::path& path, const ExportSource& source,
                      const WeightConverter& convert) {
  std::vector<SafetensorsWriter::Entry> entries;
  convert([](const WeightSpec& weight) { return at::empty(weight.shape, at::kMeta); },
          [&](const std::string& name, const at::Tensor& tensor) {
            entries.push_back({name, tensor.sizes().vec()});
          });
  SafetensorsWriter file(path, entries, source.is_fp64);
  convert(std::bind_front(&ExportSource::ReadWeight, &source), [&](const std::string& /*name*/,
                                                                   const at::Tensor& tensor) {
    file.AppendTensor(tensor.contiguous().const_data_ptr(), static_cast<int64_t>(tensor.nbytes()));
  });
  file.Commit();
}

void WriteTorchSave(
    const std::filesystem::path& path, const ExportSource& source, const WeightConverter& convert,
    const std::function<std::vector<std::string>(const std::string& name)>& list_aliases) {
  AtomicFile target(path);
  std::ofstream file(target.temporary_path(), std::ios::binary);
  const auto throw_if_failed = [&] {
    if (!file) throw UserError("cannot write {}: {}", path.string(), std::strerror(errno));
  };
  // The archive must never see a short write, on which its destructor would throw.
  caffe2::serialize::PyTorchStreamWriter archive([&](const void* data, size_t size_bytes) {
    file.write(static_cast<const char*>(data), static_cast<std::streamsize>(size_bytes));
    return size_bytes;
  });
  std::string items;
  int64_t storage_count = 0;
  convert(std::bind_front(&ExportSource::ReadWeight, &source),
          [&](const std::string& name, const at::Tensor& tensor) {
            const at::Tensor values = tensor.contiguous();
            const std::string storage_key = std::to_string(storage_count++);
            archive.writeRecord("data/" + storage_key, values.const_data_ptr(), values.nbytes());
            throw_if_failed();
            const std::string pickled_tensor = PickleTensor(values, storage_key);
            items += PickleString(name) + pickled_tensor;
            for (const std::string& alias : list_aliases(name))
              items += PickleString(alias) + pickled_tensor;
          });
  const std::string pickle = PickleDictionary(items);
  archive.writeRecord("data.pkl", pickle.data(), pickle.size());
  archive.writeEndOfFile();
  file.close();
  throw_if_failed();
  target.Commit();
}

}  // namespace baton
