//! The one call to the C library that needs `unsafe`.

/// For a binary that holds its own glibc. That would load the modules which the machine's
/// `nsswitch.conf` names, and they fit only the machine's glibc. Files and DNS are built in.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn look_up_names_without_modules() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are valid C strings that live for ever, and glibc only reads them.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}
