//! Picks what matters out of all the descriptors on the machine, within a bound for each workload.
//!
//! The first pass keeps what suspects hold, and the second who else holds the same. So a workload
//! without suspects takes no room, whatever it has open. A last pass sums up their threads.

use reaper_common::record::{Activity, Descriptor, class};
use rustc_hash::{FxHashMap, FxHashSet};

use super::channels::{Channel, Channels, OpenFile, Skips};
use crate::lineage::{Key, WorkloadId};
use crate::record::Record;
use crate::time::Moment;

const MAX_OF_A_WORKLOAD: usize = 200_000;
/// Past this, the workloads with the most are cut.
const MAX_OF_ALL: usize = 500_000;
/// A server can have any number, and a few show that it is in use.
const MAX_CONNECTIONS_OF_A_PROCESS: usize = 64;
/// Repeats are dropped, and the bounds applied, once there are this many too many.
const SLACK: usize = 50_000;

/// The sums of some threads' [`Activity`].
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub runtime: u64,
    pub written: u64,
    pub sockets: u32,
    pub flags: u32,
}

impl Totals {
    pub fn take_in(&mut self, other: Self) {
        self.runtime = self.runtime.wrapping_add(other.runtime);
        self.written = self.written.wrapping_add(other.written);
        self.sockets = self.sockets.wrapping_add(other.sockets);
        self.flags |= other.flags;
    }
}

/// By process. They are needed only for one look, and so are kept apart from the [`Channels`].
#[derive(Default)]
pub struct Threads(Vec<(Key, Totals)>);

impl Threads {
    pub(super) fn of(&self, process: Key) -> Option<Totals> {
        Some(self.0[self.0.binary_search_by_key(&process, |&(key, _)| key).ok()?].1)
    }

    fn sum_up(&mut self) {
        self.0.sort_unstable_by_key(|&(key, _)| key);
        self.0.dedup_by(|next, first| {
            let is_same = next.0 == first.0;
            if is_same {
                first.1.take_in(next.1);
            }
            is_same
        });
    }
}

/// All that a scan has found.
pub struct Scanned {
    pub channels: Channels,
    pub threads: Threads,
}

pub struct ChannelScan {
    began: Moment,
    is_past_first_pass: bool,
    /// The members of orphans' trees, and of what may be piles.
    subjects: FxHashMap<Key, WorkloadId>,
    /// Their stdout shows what an orphan has only inherited.
    adopters: FxHashSet<Key>,
    of_adopters: FxHashMap<Key, OpenFile>,
    kept: FxHashMap<WorkloadId, Vec<OpenFile>>,
    total: usize,
    /// The latest subject to show a connection, and how many it has shown.
    connections: (Key, usize),
    with_hidden_clients: FxHashSet<Key>,
    cut: FxHashSet<WorkloadId>,
    /// The workload that is charged for the other holders of each channel.
    owners: FxHashMap<Channel, WorkloadId>,
    /// Those that have a channel in common with another.
    sharing: FxHashSet<WorkloadId>,
    /// Those who have a subject's pipe as their stdin.
    filters: FxHashSet<Key>,
    threads: Threads,
    /// As the scan begins. The host sets it.
    pub skips: Skips,
}

impl ChannelScan {
    pub fn new(subjects: FxHashMap<Key, WorkloadId>, adopters: FxHashSet<Key>, at: Moment) -> Self {
        Self {
            began: at,
            is_past_first_pass: false,
            subjects,
            adopters,
            of_adopters: <_>::default(),
            kept: <_>::default(),
            total: 0,
            with_hidden_clients: <_>::default(),
            connections: <_>::default(),
            cut: <_>::default(),
            owners: <_>::default(),
            sharing: <_>::default(),
            filters: <_>::default(),
            threads: <_>::default(),
            skips: <_>::default(),
        }
    }

    pub fn take_in(&mut self, record: &Record<'_>) {
        match *record {
            Record::Descriptor(held) if self.is_past_first_pass => self.take_in_second_pass(held),
            Record::Descriptor(held) => self.take_in_first_pass(held),
            Record::Activity(thread) => self.take_in_thread(thread),
            _ => {}
        }
    }

    fn take_in_first_pass(&mut self, descriptor: Descriptor) {
        let held = OpenFile::from(descriptor);
        if held.number == 1 && self.adopters.contains(&held.holder) {
            self.of_adopters.insert(held.holder, held);
        }
        let Some(&workload) = self.subjects.get(&held.holder) else { return };
        if held.is_connection() && held.number > 2 {
            let (holder, count) = self.connections;
            self.connections = (held.holder, if holder == held.holder { count + 1 } else { 1 });
            if self.connections.1 > MAX_CONNECTIONS_OF_A_PROCESS {
                if matches!(held.class, class::TCP_ACCEPTED | class::UNIX_ACCEPTED) {
                    self.with_hidden_clients.insert(held.holder);
                }
                return;
            }
        }
        self.keep(workload, held);
    }

    /// Says whether a second pass can find anything.
    pub fn end_first_pass(&mut self) -> bool {
        self.is_past_first_pass = true;
        self.apply_bounds();
        self.subjects.retain(|_, workload| !self.cut.contains(workload));
        for (&workload, held) in &self.kept {
            for channel in held.iter().filter_map(Channel::any_of) {
                let owner = *self.owners.entry(channel).or_insert(workload);
                if owner != workload {
                    self.sharing.extend([owner, workload]);
                }
            }
        }
        !self.owners.is_empty()
    }

    fn take_in_second_pass(&mut self, descriptor: Descriptor) {
        let held = OpenFile::from(descriptor);
        if !self.subjects.contains_key(&held.holder)
            && let Some(&workload) = Channel::any_of(&held).and_then(|one| self.owners.get(&one))
        {
            self.filters.extend((held.number == 0).then_some(held.holder));
            self.keep(workload, held);
        }
    }

    /// After the descriptors, so that what has arrived has had time to wake a thread.
    fn take_in_thread(&mut self, thread: Activity) {
        if self.subjects.contains_key(&thread.process) || self.filters.contains(&thread.process) {
            let Activity { process, runtime, written, sockets, header } = thread;
            let totals = Totals { runtime, written, sockets: sockets as u32, flags: header.value };
            // The threads of one process mostly come together.
            match self.threads.0.last_mut() {
                Some((last, sums)) if *last == process => sums.take_in(totals),
                _ => self.threads.0.push((process, totals)),
            }
        }
    }

    /// A workload that was cut keeps what the `earlier` scan knew, so that its findings stay.
    pub fn finish(mut self, earlier: &Channels) -> Box<Scanned> {
        self.apply_bounds();
        // Its ends of the shared channels went with it.
        if !self.cut.is_disjoint(&self.sharing) {
            self.cut.extend(&self.sharing);
        }
        self.subjects.retain(|_, workload| !self.cut.contains(workload));
        let mut descriptors: Vec<_> = self.of_adopters.into_values().collect();
        descriptors.extend(self.kept.into_values().flatten());
        let mut channels = FxHashSet::default();
        for (&holder, &workload) in &earlier.subjects {
            if self.cut.contains(&workload) {
                self.subjects.insert(holder, workload);
                descriptors.extend(earlier.held_by(holder));
                channels.extend(earlier.held_by(holder).iter().filter_map(Channel::any_of));
            }
        }
        descriptors.extend(channels.into_iter().flat_map(|channel| earlier.ends(channel)));
        let mut channels = Channels::new(self.subjects, self.cut, descriptors, self.began);
        channels.with_hidden_clients = self.with_hidden_clients;
        channels.skips = self.skips;
        self.threads.sum_up();
        let inputs = self
            .filters
            .iter()
            .filter_map(|&filter| Channel::of(channels.held_by(filter).first()?));
        let inputs: FxHashSet<_> = inputs.collect();
        let near_filters = inputs.into_iter().flat_map(|input| channels.ends(input));
        let written =
            near_filters.filter_map(|end| Some((end.holder, self.threads.of(end.holder)?.written)));
        channels.written_near_filters = written.collect();
        Box::new(Scanned { channels, threads: self.threads })
    }

    fn keep(&mut self, workload: WorkloadId, held: OpenFile) {
        if self.cut.contains(&workload) {
            return;
        }
        let kept = self.kept.entry(workload).or_default();
        kept.push(held);
        self.total += 1;
        if kept.len() > MAX_OF_A_WORKLOAD + SLACK || self.total > MAX_OF_ALL + SLACK {
            self.apply_bounds();
        }
    }

    fn apply_bounds(&mut self) {
        for held in self.kept.values_mut() {
            held.sort_unstable();
            held.dedup_by_key(OpenFile::identity);
        }
        let mut sizes: Vec<_> = self.kept.iter().map(|(&id, held)| (held.len(), id)).collect();
        sizes.sort_unstable();
        self.total = 0;
        for (size, workload) in sizes {
            if size <= MAX_OF_A_WORKLOAD && self.total + size <= MAX_OF_ALL {
                self.total += size;
            } else {
                self.kept.remove(&workload);
                self.cut.insert(workload);
            }
        }
    }
}

#[cfg(test)]
impl ChannelScan {
    /// As if it had too many descriptors.
    pub fn cut_one_workload(&mut self, choice: usize) {
        let mut workloads: Vec<_> = self.subjects.values().copied().collect();
        workloads.sort_unstable();
        self.cut.extend(workloads.get(choice % workloads.len().max(1)));
    }

    pub fn over<'a>(
        mut self,
        all: impl Iterator<Item = Descriptor> + Clone,
        threads: impl IntoIterator<Item = Record<'a>>,
        old: &Channels,
    ) -> Box<Scanned> {
        all.clone().for_each(|descriptor| self.take_in_first_pass(descriptor));
        self.end_first_pass();
        all.for_each(|descriptor| self.take_in_second_pass(descriptor));
        threads.into_iter().for_each(|thread| self.take_in(&thread));
        self.finish(old)
    }
}

#[cfg(test)]
mod tests {
    use reaper_common::record::Header;

    use super::*;
    use crate::answer::{Answer, Doubt};

    const KEYS: [Key; 5] = [key(1), key(2), key(3), key(4), key(5)];

    const fn key(number: u64) -> Key {
        Key { started: number, tgid: number }
    }

    fn open(holder: Key, value: u32, class: u8, inode: u64) -> Descriptor {
        let header = Header { value, ..Header::default() };
        Descriptor { header, holder, class, inode, ..Descriptor::default() }
    }

    fn scan(subjects: &[(Key, u64)]) -> ChannelScan {
        let subjects = subjects.iter().map(|&(key, id)| (key, WorkloadId(id))).collect();
        ChannelScan::new(subjects, <_>::default(), Moment(9))
    }

    fn pipes(holder: Key, count: usize) -> impl Iterator<Item = Descriptor> + Clone {
        (3..count as u32 + 3).map(move |at| open(holder, at, class::PIPE_READ, 1000 + at as u64))
    }

    #[test]
    fn it_keeps_what_subjects_hold_and_the_other_ends_in_whatever_order_they_come() {
        let [reader, orphan, idle, server, stranger] = KEYS;
        let all = [
            open(orphan, 2, class::PIPE_WRITE, 70),
            open(server, 3, class::LISTENER, 80),
            open(stranger, 1, class::PIPE_WRITE, 90),
            open(reader, 5, class::PIPE_READ, 70),
            open(orphan, 1, class::PIPE_WRITE, 70),
        ];
        let subjects = [(orphan, 1), (idle, 1), (server, 1)];
        let channels = scan(&subjects).over(all.into_iter(), [], &Channels::default()).channels;

        let numbers = |key| channels.held_by(key).iter().map(|one| one.number).collect::<Vec<_>>();
        assert_eq!([orphan, idle, server, stranger].map(numbers), [&[1, 2][..], &[], &[3], &[]]);
        let holders: Vec<_> = channels.ends(Channel::Pipe(70)).map(|end| end.holder).collect();
        assert_eq!(holders, [reader, orphan, orphan]);
        assert_eq!(channels.ends(Channel::Pipe(90)).len(), 0);
        let listens = [server, idle, reader].map(|key| channels.listens(key));
        assert_eq!(listens, [Answer::Yes, Answer::No, Answer::Unknown(Doubt::Descriptors)]);
    }

    #[test]
    fn what_many_threads_report_counts_once() {
        let all = (0..1000).flat_map(|_| pipes(KEYS[0], 300));
        let channels = scan(&[(KEYS[0], 1)]).over(all, [], &Channels::default()).channels;
        assert!(channels.cut.is_empty());
        assert_eq!(channels.held_by(KEYS[0]).len(), 300);
    }

    #[test]
    fn a_workload_past_the_bound_is_cut_alone_and_keeps_what_was_known() {
        let [reader, orphan, flood, neighbour, _] = KEYS;
        let quiet = [
            open(reader, 5, class::PIPE_READ, 70),
            open(orphan, 1, class::PIPE_WRITE, 70),
            open(neighbour, 1, class::PIPE_WRITE, 80),
        ];
        let subjects = [(orphan, 1), (flood, 1), (neighbour, 2)];
        let earlier = scan(&subjects).over(quiet.into_iter(), [], &Channels::default()).channels;

        let shared = open(flood, 1, class::PIPE_WRITE, 80);
        let all = pipes(flood, MAX_OF_A_WORKLOAD).chain(quiet).chain([shared]);
        let channels = scan(&subjects).over(all, [], &earlier).channels;
        assert_eq!(channels.cut, [WorkloadId(1)].into_iter().collect());
        let holders = |inode| -> Vec<_> {
            channels.ends(Channel::Pipe(inode)).map(|end| end.holder).collect()
        };
        assert_eq!([holders(70), holders(80)], [[reader, orphan], [flood, neighbour]]);
    }
}
