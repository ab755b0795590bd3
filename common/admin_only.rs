// SPDX-License-Identifier: GPL-2.0

//! Files that take `CAP_SYS_ADMIN`.

use crate::kapi::{
    fs::{
        file::{Access, File},
        text::Text,
    },
    task::access::require_admin,
};
use kernel::{prelude::*, uaccess::UserSliceReader};

pub(crate) const MODE: u16 = 0o600;

/// Backtraces give away the kernel's layout, so being root is not enough to open such a file.
pub(crate) struct AdminOnly<F>(pub(crate) F);

impl<F: File> File for AdminOnly<F> {
    type Open = F::Open;

    fn open(&self, access: Access) -> Result<F::Open> {
        require_admin()?;
        self.0.open(access)
    }

    fn show(&self, open: &mut F::Open, out: &mut Text) -> Result {
        self.0.show(open, out)
    }

    fn write(&self, open: &mut F::Open, input: &mut UserSliceReader) -> Result {
        self.0.write(open, input)
    }

    fn ioctl(&self, open: &mut F::Open, request: u32, argument: usize) -> Result<i32> {
        self.0.ioctl(open, request, argument)
    }

    fn release(&self, open: &mut F::Open) {
        self.0.release(open);
    }
}
