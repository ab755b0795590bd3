// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Names user-space addresses, through the files that the module has found mapped there.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::ioctl::{Ioctl, IoctlOutput, Opcode, ioctl, opcode};

use crate::live::control::Descriptor;
use crate::model::frame::Address;
use crate::model::recording::{Location, UserBinary};
use crate::readers::user_symbols::UserSymbols;

/// The module numbers no more files than this.
const MAX_FILES: usize = 4096;

/// An address in a process, with the number of its file and its offset in that.
#[derive(Clone, Copy)]
pub struct UserAddress {
    pub address: u64,
    pub place: Option<(usize, u64)>,
}

/// Asks for a descriptor of the file with a number.
struct TakeFile(usize);

// SAFETY: The argument is a plain number, and on success the result is a new descriptor.
unsafe impl Ioctl for TakeFile {
    type Output = File;

    const IS_MUTATING: bool = false;

    fn opcode(&self) -> Opcode {
        opcode::none(b'k', 0x5f)
    }

    fn as_ptr(&mut self) -> *mut std::ffi::c_void {
        std::ptr::without_provenance_mut(self.0)
    }

    unsafe fn output_from_ptr(
        out: IoctlOutput,
        _: *mut std::ffi::c_void,
    ) -> rustix::io::Result<File> {
        // SAFETY: The module has just opened it for us.
        Ok(unsafe { File::from_raw_fd(out) })
    }
}

struct MappedFile {
    path: PathBuf,
    symbols: UserSymbols,
    is_used: bool,
}

/// The files by their numbers. One that could not be opened is `None`.
#[derive(Default)]
pub struct UserFiles(Vec<Option<MappedFile>>);

impl UserFiles {
    /// Reads the files that the module has found since the last call, and lets go of them.
    pub fn take_new(&mut self, descriptor: &Descriptor) {
        while self.0.len() < MAX_FILES {
            // SAFETY: The descriptor is of the module's file, for which this is the request.
            let file = match unsafe { ioctl(&descriptor.0, TakeFile(self.0.len())) } {
                Err(Errno::RANGE | Errno::NOTTY | Errno::PERM) => return,
                file => file.ok(),
            };
            self.0.push(file.map(|file| {
                let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
                let path = path.unwrap_or_default().to_string_lossy().into_owned();
                MappedFile {
                    path: path.strip_suffix(" (deleted)").unwrap_or(&path).into(),
                    symbols: UserSymbols::read(file),
                    is_used: false,
                }
            }));
        }
    }

    /// Returns the file of `at`, and the address that the file has for it.
    fn find(&mut self, at: UserAddress) -> Option<(&MappedFile, u64)> {
        let (number, offset) = at.place?;
        let file = self.0.get_mut(number)?.as_mut()?;
        if !std::mem::replace(&mut file.is_used, true) {
            file.symbols.add_debug_file(&file.path);
        }
        Some((file, file.symbols.address_of(offset).unwrap_or(offset)))
    }

    /// Names the frame with this index. All but the first are return addresses.
    pub fn frame(&mut self, at: UserAddress, index: usize) -> Location {
        let unnamed = |address| Location {
            address: Some(Address(address)),
            ..Location::named(&format!("{address:#x}"))
        };
        let Some((file, address)) = self.find(at) else {
            return unnamed(at.address);
        };
        let function = file.symbols.find(address.wrapping_sub((index != 0).into()));
        let named = function.map(|(name, start)| Location {
            offset: Some(address.wrapping_sub(start)),
            ..Location::named(name)
        });
        Location {
            module: (file.path.file_name()).map(|name| name.to_string_lossy().into_owned()),
            ..named.unwrap_or_else(|| unnamed(address))
        }
    }

    /// Names the variable at `address`, if it belongs to the same binary as `code`.
    pub fn data_name(&mut self, code: UserAddress, address: u64) -> Option<String> {
        let (file, in_file) = self.find(code)?;
        let address = address.wrapping_sub(code.address.wrapping_sub(in_file));
        let (name, start) = file.symbols.find(address)?;
        let variable = Location {
            offset: Some(address - start).filter(|&offset| offset != 0),
            ..Location::named(name)
        };
        Some(variable.to_string())
    }

    /// The files in which an address has been looked up.
    pub fn used(&self) -> Vec<UserBinary> {
        let used = self.0.iter().flatten().filter(|file| file.is_used);
        let describe = |file: &MappedFile| UserBinary {
            path: file.path.to_string_lossy().into_owned(),
            build_id: file.symbols.build_id().map(str::to_owned),
        };
        used.map(describe).collect()
    }
}
