// SPDX-License-Identifier: GPL-2.0

//! Lists a table's sleeps in progress, with the owners of the locks that they wait for.

use super::{
    collector::Collector,
    detailed::DetailedTable,
    map::Thread,
    status::Activity,
    timeline::{Account, Span},
};
use crate::kapi::{
    compat::ARef,
    sort::sort,
    task::{
        lock::{Lock, LockOwner},
        pid::Namespace,
        sched::{self, Pinned, Status},
        TaskExt,
    },
};
use core::num::NonZeroUsize;
use kernel::{prelude::*, task::Task};

/// A lock that a task waits for.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    pub(crate) lock: Lock,
    pub(crate) owner: LockOwner,
    /// The owner's index in the list, unless it is no living task.
    pub(crate) holder: Option<usize>,
}

pub(crate) struct Item {
    pub(crate) activity: Activity,
    /// If this is not set, the task is here only because it holds a lock.
    pub(crate) is_in_table: bool,
    pub(crate) wait: Option<Wait>,
}

/// A task that we have a reference to, so that no other has its address.
struct Held {
    task: ARef<Task>,
    item: Option<usize>,
}

pub(crate) struct Sleepers<'a> {
    collector: &'a Collector,
    table: Option<&'a DetailedTable>,
    pub(crate) items: KVVec<Item>,
    /// The time of the sleeps in progress that the table's options leave out.
    pub(crate) filtered: u64,
}

impl<'a> Sleepers<'a> {
    /// `table` has the options, if there are any.
    pub(crate) fn new(collector: &'a Collector, table: Option<&'a DetailedTable>) -> Self {
        Self {
            collector,
            table,
            items: KVVec::new(),
            filtered: 0,
        }
    }

    /// Takes the activity, and lists it if it is a sleep that the options want.
    pub(crate) fn add(&mut self, activity: &mut Option<Activity>) -> Result {
        let Some(sleep) = activity.take().filter(Activity::is_asleep) else {
            return Ok(());
        };
        let is_wanted = self.table.map_or(true, |DetailedTable { options, .. }| {
            options.wants_state(sleep.state())
                && options.wants_length(sleep.age, sleep.exact)
                && options.wants_task(&sleep.task)
        });
        if is_wanted {
            return self.push(sleep, true);
        }
        self.filtered = self.filtered.saturating_add(sleep.counted);
        Ok(())
    }

    #[inline]
    fn push(&mut self, activity: Activity, is_in_table: bool) -> Result {
        let item = Item {
            activity,
            is_in_table,
            wait: None,
        };
        Ok(self.items.push(item, GFP_KERNEL)?)
    }

    /// Adds the sleeps of the tasks that the table should have had, but the probes had no room for.
    #[inline(never)]
    pub(crate) fn add_untracked(&mut self, is_missing: impl Fn(&Task) -> bool) -> Result {
        let mut activity = None;
        for (_, task) in Namespace::Initial.threads() {
            if matches!(Status::of(&task), Status::Asleep(_)) && is_missing(&task) {
                self.collector.read_activity(&task, &mut activity);
                self.add_user_stack(activity.as_mut());
                self.add(&mut activity)?;
            }
        }
        Ok(())
    }

    fn add_user_stack(&self, activity: Option<&mut Activity>) -> Option<()> {
        let stacks = self.table.filter(|it| it.options.user)?.stacks.as_ref()?;
        let activity = activity?;
        let (id, switches) = self.collector.read_user_stack(&activity.task, stacks)?;
        (switches == activity.switches).then(|| activity.user_stack = id)
    }

    /// Finds each sleeper's lock, and adds its owner, that owner's lock, and so on.
    ///
    /// Tasks are read one after another. So each wait is read again at the end, and is kept only if
    /// nothing has changed. Those that are left were all true at once, and a cycle is a real one.
    #[inline(never)]
    pub(crate) fn find_holders(&mut self) -> Result {
        let (mut tasks, mut by_address) = (KVVec::new(), KVVec::new());
        let mut index = 0;
        while let Some(item) = self.items.get(index) {
            if let Some((lock, owner)) = self.read_wait(&item.activity) {
                if tasks.is_empty() {
                    self.hold_all(&mut tasks, &mut by_address)?;
                }
                let held = match owner {
                    LockOwner::Task(address) => find(&mut tasks, &by_address, address),
                    _ => None,
                };
                let holder = held.map(|it| self.item_of(it)).transpose()?;
                if let Some(item) = self.items.get_mut(index) {
                    item.wait = Some(Wait {
                        lock,
                        owner,
                        holder,
                    });
                }
            }
            index += 1;
        }
        for index in 0..self.items.len() {
            let waiter = self.items.get(index).filter(|item| item.wait.is_some());
            let again = waiter.and_then(|item| self.read_wait(&item.activity));
            if let Some(item) = self.items.get_mut(index) {
                item.wait = item.wait.filter(|it| Some((it.lock, it.owner)) == again);
            }
        }
        Ok(())
    }

    /// Returns the lock that a task waits for and its owner, if it is still in that sleep.
    fn read_wait(&self, sleep: &Activity) -> Option<(Lock, LockOwner)> {
        self.collector.retry(|guard| {
            let pinned = Pinned::new(guard, &sleep.task);
            if !pinned.is_asleep() || sched::switches(&sleep.task) != sleep.switches {
                return Ok(None);
            }
            let seen =
                || NonZeroUsize::new(self.collector.lock_waits.lock_of(sleep.task.address()));
            let lock = Lock::noted_for(&pinned).or_else(|| seen().map(Lock));
            Ok(lock.map(|lock| (lock, lock.owner(&pinned))))
        })
    }

    fn hold_all(&self, tasks: &mut KVVec<Held>, by_address: &mut KVVec<(usize, usize)>) -> Result {
        for (_, task) in Namespace::Initial.threads() {
            by_address.push((task.address(), tasks.len()), GFP_KERNEL)?;
            tasks.push(Held { task, item: None }, GFP_KERNEL)?;
        }
        sort(by_address);
        for (index, item) in self.items.iter().enumerate() {
            if let Some(held) = find(tasks, by_address, item.activity.task.address()) {
                held.item = Some(index);
            }
        }
        Ok(())
    }

    /// Returns the index of a holder, which is added if need be.
    #[inline(never)]
    fn item_of(&mut self, held: &mut Held) -> Result<usize> {
        if let Some(index) = held.item {
            return Ok(index);
        }
        let (collector, mut activity) = (self.collector, None);
        if let Some(slot) = collector.threads.index.find(held.task.address()) {
            let account_of = |thread: &mut Thread, span: &Span| {
                (thread.task.address() == held.task.address()).then(|| (Account::new(span.to), 0))
            };
            collector.read_status(slot, &mut activity, account_of);
        }
        if activity.is_none() {
            collector.read_activity(&held.task, &mut activity);
        }
        self.add_user_stack(activity.as_mut());
        self.push(activity.ok_or(ESRCH)?, false)?;
        Ok(*held.item.insert(self.items.len() - 1))
    }
}

fn find<'a>(
    tasks: &'a mut [Held],
    by_address: &[(usize, usize)],
    address: usize,
) -> Option<&'a mut Held> {
    let position = by_address.binary_search_by_key(&address, |it| it.0).ok()?;
    tasks.get_mut(by_address.get(position)?.1)
}
