// SPDX-License-Identifier: GPL-2.0

use super::{chain_of, zeroed_words};
use crate::stack_check::{chain::Chain, seen::Seen};

/// The stack of a chain: its return addresses, with `noise` in all its locals.
fn stack(chain: &Chain, noise: usize) -> impl Fn(usize) -> usize + '_ {
    move |depth| {
        let row = chain.rows().find(|row| row.depth as usize == depth);
        row.map_or(noise, |row| row.location.unwrap().address)
    }
}

#[test]
fn a_chain_is_known_by_its_return_addresses_alone() {
    let seen = Seen::new(zeroed_words());
    let frames = |root| [(1, 8), (2, 96), (3, 400), (root, 496)];
    let (left, right) = (chain_of(&frames(4)), chain_of(&frames(5)));
    assert!(!seen.contains(1, 1000, stack(&left, 0)));

    seen.insert(1, 1000, &left, |depth| depth, stack(&left, 0));
    assert!(seen.contains(1, 1000, stack(&left, 77)));
    assert!(!seen.contains(1, 1008, stack(&left, 0)));
    assert!(!seen.contains(2, 1000, stack(&left, 0)));
    assert!(!seen.contains(1, 1000, stack(&right, 0)));

    seen.insert(1, 1000, &right, |depth| depth, stack(&right, 0));
    assert!(seen.contains(1, 1000, stack(&left, 0)) && seen.contains(1, 1000, stack(&right, 0)));
    seen.forget();
    assert!(!seen.contains(1, 1000, stack(&left, 0)));
}

#[test]
fn of_five_chains_to_one_call_the_oldest_is_forgotten() {
    let seen = Seen::new(zeroed_words());
    let chains = [4, 5, 6, 7, 8].map(|root| chain_of(&[(1, 8), (2, 96), (3, 400), (root, 496)]));
    for chain in &chains {
        seen.insert(1, 1000, chain, |depth| depth, stack(chain, 0));
    }
    let known = chains.map(|chain| seen.contains(1, 1000, stack(&chain, 0)));
    assert_eq!(known, [false, true, true, true, true]);
}

#[test]
fn thousands_of_chains_are_remembered_at_once() {
    let seen = Seen::new(zeroed_words());
    let chain = chain_of(&[(1, 8), (2, 96)]);
    let calls = (0..2000).map(|number| {
        (
            0xffff_ffff_8100_0005 + number % 200 * 208,
            2000 + number * 8,
        )
    });
    for (address, depth) in calls.clone() {
        seen.insert(address, depth, &chain, |depth| depth, stack(&chain, 0));
    }
    let known = || {
        calls
            .clone()
            .filter(|&(address, depth)| seen.contains(address, depth, stack(&chain, 0)))
    };
    assert!(known().count() >= 1990);
    seen.clear();
    assert_eq!(known().count(), 0);
}
