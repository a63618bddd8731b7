//! WASI preview 1 by hand, so that this builds with the same target as the validators.

use wasip1::{Ciovec, Errno, Fd, Iovec, LOOKUPFLAGS_SYMLINK_FOLLOW, RIGHTS_FD_READ};

const STDIN: Fd = 0;
pub const STDOUT: Fd = 1;
pub const STDERR: Fd = 2;
const CURRENT_DIR: Fd = 3;

pub fn arguments() -> Vec<String> {
    // SAFETY: both buffers have the sizes that the host asked for.
    let bytes = unsafe {
        let (count, size) = wasip1::args_sizes_get().unwrap_or_default();
        let (mut pointers, mut bytes) = (vec![std::ptr::null_mut(); count], vec![0; size]);
        wasip1::args_get(pointers.as_mut_ptr(), bytes.as_mut_ptr())
            .map(|()| bytes)
            .unwrap_or_default()
    };
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

/// `-` is stdin.
pub fn read(path: &str) -> Result<Vec<u8>, Errno> {
    let file = match path {
        "-" => STDIN,
        // SAFETY: the path is a valid string for the length of the call.
        _ => unsafe {
            wasip1::path_open(
                CURRENT_DIR,
                LOOKUPFLAGS_SYMLINK_FOLLOW,
                path.trim_start_matches('/'),
                0,
                RIGHTS_FD_READ,
                0,
                0,
            )?
        },
    };
    let (mut bytes, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        // SAFETY: the vector describes `chunk`.
        match unsafe {
            wasip1::fd_read(file, &[Iovec { buf: chunk.as_mut_ptr(), buf_len: chunk.len() }])?
        } {
            0 => return Ok(bytes),
            length => bytes.extend_from_slice(&chunk[..length]),
        }
    }
}

pub fn print(stream: Fd, text: &str) {
    let mut rest = text.as_bytes();
    // SAFETY: the vector describes `rest`.
    while let Ok(written @ 1..) =
        unsafe { wasip1::fd_write(stream, &[Ciovec { buf: rest.as_ptr(), buf_len: rest.len() }]) }
    {
        rest = &rest[written..];
    }
}

pub fn exit(status: u32) {
    // SAFETY: takes no pointer.
    unsafe { wasip1::proc_exit(status) }
}

/// The hash tables of the schema library ask for a seed.
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(
    bytes: *mut u8,
    length: usize,
) -> Result<(), getrandom::Error> {
    // SAFETY: the caller's buffer has that length.
    unsafe { wasip1::random_get(bytes, length) }.map_err(|_| getrandom::Error::UNEXPECTED)
}
