// An HDF5 virtual file driver that hides write errors from HDF5, which crashes when it closes a
// file after a failed write.
#pragma once

#include <H5Ipublic.h>

namespace baton {

struct ErrorLatchingFile {
  int descriptor = -1;
  int first_errno = 0;  // Once it is set, writes are skipped.
};

// Makes files created with `access_properties` write to `file->descriptor` and store errors in
// `file->first_errno`. `file` must stay valid until the HDF5 file is closed.
void SetErrorLatchingDriver(hid_t access_properties, ErrorLatchingFile* file);

}  // namespace baton
