// SPDX-License-Identifier: GPL-2.0

use crate::stack_check::histogram::{bounds, Histogram};

#[test]
fn buckets_get_finer_near_the_limit() {
    let kib = |size| bounds(size).map(|bound| bound / 1024).collect::<Vec<_>>();
    assert_eq!(kib(16384), [1, 2, 4, 8, 10, 12, 13, 14, 15, 16]);
    assert_eq!(kib(32768), [1, 2, 4, 8, 16, 20, 24, 26, 28, 30, 32]);
}

#[test]
fn a_bound_belongs_to_its_own_bucket() {
    let histogram = Histogram::default();
    for used in [0, 1024, 1025, 8192, 8193, 16384] {
        histogram.add(used, 16384);
    }
    let counts = || histogram.counts().take(10).collect::<Vec<_>>();
    assert_eq!(counts(), [2, 1, 0, 1, 1, 0, 0, 0, 0, 1]);
    histogram.clear();
    assert_eq!(counts(), [0; 10]);
}
