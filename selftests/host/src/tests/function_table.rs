// SPDX-License-Identifier: GPL-2.0

use super::{seeded, zeroed_words};
use crate::stack_check::function_table::{FunctionTable, SLOTS};
use proptest::prelude::*;
use std::collections::BTreeMap;

const TEXT: usize = 0xffff_ffff_8100_0005;

#[test]
fn a_full_table_refuses_and_loses_nothing() {
    let table = FunctionTable::new(zeroed_words());
    let addresses = (0..2 * SLOTS).map(|number| TEXT + number * 48);
    let accepted: Vec<_> = addresses
        .clone()
        .filter(|&address| table.raise(address, 64))
        .collect();
    assert_eq!(
        accepted[..SLOTS / 2],
        addresses.clone().take(SLOTS / 2).collect::<Vec<_>>()
    );
    assert_eq!(table.entries().count(), accepted.len());
    for address in addresses {
        let known = accepted.binary_search(&address).is_ok();
        assert_eq!(
            (table.covers(address, 64), table.has_room_for(address)),
            (known, known)
        );
    }
    table.clear();
    assert_eq!(table.entries().count(), 0);
}

#[test]
fn a_module_can_be_loaded_any_number_of_times() {
    let table = FunctionTable::new(zeroed_words());
    for _ in 0..100 {
        assert!(table.raise(TEXT, 64));
        table.remove(&(TEXT..TEXT + 1));
        assert!(!table.covers(TEXT, 8));
    }
}

proptest! {
    #![proptest_config(seeded(10))]

    #[test]
    fn agrees_with_a_map(calls in prop::collection::vec((0..20_000_usize, 1..4096_usize), 20_000)) {
        let (table, mut model) = (FunctionTable::new(zeroed_words()), BTreeMap::new());
        for (step, (function, words)) in calls.into_iter().enumerate() {
            let (address, depth) = (TEXT + function * function % 999_983 * 16, words * 8);
            prop_assert_eq!(table.covers(address, depth), model.get(&address) >= Some(&depth));
            prop_assert!(table.raise(address, depth));
            let deepest = model.entry(address).or_default();
            *deepest = depth.max(*deepest);
            if step % 5000 == 0 {
                let module = address..address + 3_000_000;
                table.remove(&module);
                model.retain(|address, _| !module.contains(address));
            }
        }
        prop_assert_eq!(table.entries().count(), model.len());
        prop_assert_eq!(table.entries().collect::<BTreeMap<_, _>>(), model);
    }
}
