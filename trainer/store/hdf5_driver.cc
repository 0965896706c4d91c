#include "trainer/store/hdf5_driver.h"

#include <H5FDdevelop.h>
#include <hdf5.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/logging.h"

namespace baton {
namespace {

struct DriverHandle : H5FD_t {
  ErrorLatchingFile* file = nullptr;
  haddr_t allocated_bytes = 0;  // HDF5's end of address space (EOA).
  haddr_t written_bytes = 0;    // HDF5's end of file (EOF).
};

DriverHandle& ToDriverHandle(const H5FD_t* handle) {
  return *static_cast<DriverHandle*>(const_cast<H5FD_t*>(handle));
}

H5FD_t* OpenDriverFile(const char* /*name*/, unsigned /*flags*/, hid_t access_properties,
                       haddr_t /*highest*/) {
  return new DriverHandle{
      {}, *static_cast<ErrorLatchingFile* const*>(H5Pget_driver_info(access_properties))};
}

herr_t CloseDriverFile(H5FD_t* handle) {
  delete &ToDriverHandle(handle);
  return 0;
}

herr_t ReadBytes(H5FD_t* handle, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t offset,
                 size_t size_bytes, void* data) {
  ErrorLatchingFile& file = *ToDriverHandle(handle).file;
  std::memset(data, 0, size_bytes);
  if (pread(file.descriptor, data, size_bytes, static_cast<off_t>(offset)) < 0)
    file.first_errno = errno;
  return 0;
}

herr_t WriteBytes(H5FD_t* handle, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t offset,
                  size_t size_bytes, const void* data) {
  ErrorLatchingFile& file = *ToDriverHandle(handle).file;
  ToDriverHandle(handle).written_bytes =
      std::max(ToDriverHandle(handle).written_bytes, offset + size_bytes);
  for (size_t done_bytes = 0; done_bytes < size_bytes && file.first_errno == 0;) {
    const ssize_t result_bytes =
        pwrite(file.descriptor, static_cast<const char*>(data) + done_bytes,
               size_bytes - done_bytes, static_cast<off_t>(offset + done_bytes));
    if (result_bytes < 0 && errno != EINTR) file.first_errno = errno;
    done_bytes += std::max<ssize_t>(result_bytes, 0);
  }
  return 0;
}

// Sets the file's size to `allocated_bytes`.
herr_t TruncateFile(H5FD_t* handle, hid_t /*transfer*/, bool /*closing*/) {
  DriverHandle& driver_handle = ToDriverHandle(handle);
  if (std::exchange(driver_handle.written_bytes, driver_handle.allocated_bytes) !=
          driver_handle.allocated_bytes &&
      driver_handle.file->first_errno == 0 &&
      ftruncate(driver_handle.file->descriptor,
                static_cast<off_t>(driver_handle.allocated_bytes)) != 0) {
    driver_handle.file->first_errno = errno;
  }
  return 0;
}

// Registers the HDF5 virtual file driver that does its I/O through an ErrorLatchingFile.
hid_t RegisterDriver() {
  const H5FD_class_t driver = {
      .version = H5FD_CLASS_VERSION,
      .value = 400,  // In the range of driver ids that applications may use.
      .name = "baton",
      .maxaddr = haddr_t{1} << 62,
      .fc_degree = H5F_CLOSE_WEAK,
      .fapl_size = sizeof(ErrorLatchingFile*),
      .open = OpenDriverFile,
      .close = CloseDriverFile,
      .query =
          [](const H5FD_t*, unsigned long* features) {
            *features = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_ACCUMULATE_METADATA |
                        H5FD_FEAT_AGGREGATE_SMALLDATA;
            return 0;
          },
      .get_eoa = [](const H5FD_t* handle,
                    H5FD_mem_t) { return ToDriverHandle(handle).allocated_bytes; },
      .set_eoa =
          [](H5FD_t* handle, H5FD_mem_t, haddr_t end) {
            ToDriverHandle(handle).allocated_bytes = end;
            return 0;
          },
      .get_eof = [](const H5FD_t* handle,
                    H5FD_mem_t) { return ToDriverHandle(handle).written_bytes; },
      .read = ReadBytes,
      .write = WriteBytes,
      .truncate = TruncateFile,
      .fl_map = H5FD_FLMAP_DICHOTOMY};
  return H5FDregister(&driver);
}

}  // namespace

void SetErrorLatchingDriver(hid_t access_properties, ErrorLatchingFile* file) {
  static const hid_t driver = RegisterDriver();
  const herr_t status = H5Pset_driver(access_properties, driver, static_cast<const void*>(&file));
  CHECK_GE(status, 0) << "H5Pset_driver rejected driver " << driver;
}

}  // namespace baton
