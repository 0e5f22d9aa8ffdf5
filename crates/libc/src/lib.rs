//! The calls to the C library that need `unsafe`. This crate knows nothing about the rest of towline.

#[cfg(target_os = "linux")]
mod tcp_md5;

#[cfg(target_os = "linux")]
pub use tcp_md5::set_tcp_md5_key;

/// Makes glibc resolve hosts and users with only its built-in sources, which are files and DNS.
///
/// A statically linked binary needs this. Its glibc would otherwise load the modules that the machine's
/// `nsswitch.conf` names, and those modules fit only the machine's own glibc.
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
