//! Attaches the programs that count suspects' traffic, each only while it has something to count.

use std::sync::Arc;

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData, PerCpuArray};
use aya::programs::{FEntry, KProbe, RawTracePoint};
use aya::{Btf, Ebpf, Pod};
use reaper_common::usage::{WatchedProcess, WatchedSocket, hook};
use reaper_core::diagnose::{Skips, Watchlist};
use reaper_core::time::Moment;

use super::hook_cost::HookCost;
use super::lookup::program;
use super::skips::skips_of;

struct Hook {
    number: u8,
    /// For fentry. That for a kprobe has `_probe` after it.
    program: &'static str,
    function: &'static str,
    /// Its program has its name, and can do the work of several hooks.
    tracepoint: &'static str,
}

const HOOKS: [Hook; 8] = {
    const fn on(
        number: u8,
        program: &'static str,
        function: &'static str,
        tracepoint: &'static str,
    ) -> Hook {
        Hook { number, program, function, tracepoint }
    }
    [
        on(hook::TCP_LISTENER, "tcp_listener", "tcp_conn_request", "inet_sock_set_state"),
        on(hook::UDP, "udp", "__udp_enqueue_schedule_skb", "sk_data_ready"),
        on(hook::UNIX_LISTENER, "unix_listener", "security_unix_stream_connect", "sk_data_ready"),
        on(hook::UNIX_DATAGRAMS, "unix_datagrams", "security_unix_may_send", "sk_data_ready"),
        on(hook::UNIX_STREAM, "unix_stream", "unix_stream_sendmsg", "sk_data_ready"),
        on(hook::UNIX_PACKETS, "unix_packets", "unix_seqpacket_sendmsg", "sk_data_ready"),
        on(hook::OWN_SOCKETS, "own_sockets", "sk_alloc", "sock_send_length"),
        on(hook::OWN_CONNECTIONS, "own_connections", "sk_alloc", "inet_sock_set_state"),
    ]
};
/// For tests: the name of the first [`Means`] to try.
const FIRST_MEANS: &str = "REAPER_HOOKS";

/// The cheapest first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Means {
    Fentry,
    Kprobe,
    Tracepoint,
}

/// Its program is detached when the last of its holders is dropped.
type Link = Arc<dyn Send + Sync>;

struct Attached {
    program: String,
    /// From before it was attached.
    earlier_skips: u64,
    means: Means,
    /// `None` while it rests. Each rest counts as a skip.
    link: Option<Link>,
    rests: u64,
}

#[derive(Default)]
enum State {
    #[default]
    Unneeded,
    Attached(Attached),
    Impossible,
}

impl State {
    fn attached(&self) -> Option<&Attached> {
        if let Self::Attached(attached) = self { Some(attached) } else { None }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: any bytes are a `bytemuck::Pod`, and it has no padding.
unsafe impl<T: bytemuck::Pod> Pod for Plain<T> {}

pub struct Hooks {
    processes: HashMap<MapData, u32, Plain<WatchedProcess>>,
    sockets: HashMap<MapData, u64, Plain<WatchedSocket>>,
    /// What the two tables hold, less the entries whose hook is impossible.
    listed: Arc<Watchlist>,
    states: [State; hook::COUNT],
    passes: PerCpuArray<MapData, u64>,
    cost: HookCost,
}

impl Hooks {
    /// Only fentry needs the kernel's types, which are too large to keep.
    pub fn load(ebpf: &mut Ebpf, btf: &Btf) -> Result<Self> {
        for Hook { program: name, function, .. } in HOOKS {
            if let Err(error) = program::<FEntry>(ebpf, name)?.load(function, btf) {
                log::debug!("cannot load {name} for fentry: {error}");
            }
        }
        let mut map = |name| ebpf.take_map(name).with_context(|| format!("no map {name}"));
        let (processes, sockets) = (map("PROCESSES")?.try_into()?, map("SOCKETS")?.try_into()?);
        let (passes, (listed, states, cost)) = (map("PASSES")?.try_into()?, <_>::default());
        Ok(Self { processes, sockets, listed, states, passes, cost })
    }

    /// An entry that is missing from a table shows in the next scan, which then knows less.
    pub fn count_traffic(&mut self, ebpf: &mut Ebpf, wanted: Arc<Watchlist>) {
        let mut is_needed = wanted.hooks_for_processes;
        for (_, (_, hook)) in wanted.sockets.iter() {
            is_needed.get_mut(usize::from(*hook)).into_iter().for_each(|it| *it = true);
        }
        for hook in &HOOKS {
            let at = usize::from(hook.number);
            self.states[at] = match (is_needed[at], &self.states[at]) {
                (false, State::Attached(_)) => State::Unneeded,
                (true, State::Unneeded) => self.attach(ebpf, hook),
                _ => continue,
            };
        }
        let listed = std::mem::replace(&mut self.listed, wanted.clone());
        for (key, _) in
            listed.processes.iter().filter(|(key, _)| wanted.processes.get(key).is_none())
        {
            let _ = self.processes.remove(&(key.tgid as u32));
        }
        for (inode, _) in listed.sockets.iter().filter(|(key, _)| wanted.sockets.get(key).is_none())
        {
            let _ = self.sockets.remove(inode);
        }
        let processes = wanted.processes.iter();
        for &(key, family) in processes.filter(|(key, it)| listed.processes.get(key) != Some(it)) {
            let (tgid, started) = (key.tgid as u32, key.started);
            let counts = self.processes.get(&tgid, 0).map_or(<_>::default(), |it| it.0);
            let _ =
                self.processes.insert(tgid, Plain(WatchedProcess { started, family, ..counts }), 0);
        }
        let sockets =
            wanted.sockets.iter().filter(|(_, (_, hook))| is_attached(&self.states, *hook));
        for &(ref inode, (family, _)) in
            sockets.filter(|(key, it)| listed.sockets.get(key) != Some(it))
        {
            let counts = self.sockets.get(inode, 0).map_or(<_>::default(), |it| it.0);
            let _ = self.sockets.insert(inode, Plain(WatchedSocket { family, ..counts }), 0);
        }
    }

    /// All traffic passes a tracepoint. A tree that sleeps on loses nothing while that is detached.
    pub fn rest_if_costly(&mut self, ebpf: &mut Ebpf, now: Moment) {
        let mut attached = self.states.iter().filter_map(State::attached);
        if self.listed.are_all_asleep && attached.any(|hook| hook.means == Means::Tracepoint) {
            self.cost.update(now, || self.passes.get(&0, 0).map_or(0, |each| each.iter().sum()));
        } else {
            self.cost = HookCost::Unmeasured;
        }
        for at in 0..self.states.len() {
            let Some(hook) = self.states[at].attached() else { continue };
            let must_rest = self.cost.is_resting() && hook.means == Means::Tracepoint;
            if must_rest == hook.link.is_none() {
                continue;
            }
            let link = (!must_rest).then(|| self.attach_once(ebpf, &hook.program)).transpose();
            match (link, &mut self.states[at]) {
                (Ok(link), State::Attached(hook)) => {
                    (hook.link, hook.rests) = (link, hook.rests + 1)
                }
                (_, state) => *state = State::Impossible,
            }
        }
    }

    pub fn skips(&self, ebpf: &Ebpf) -> Skips {
        self.states.each_ref().map(|state| {
            let hook = state.attached().filter(|hook| hook.link.is_some())?;
            Some(skips_of(ebpf, &hook.program).saturating_sub(hook.earlier_skips) + hook.rests)
        })
    }

    fn attach(&self, ebpf: &mut Ebpf, hook: &Hook) -> State {
        let all = [
            ("fentry", Means::Fentry),
            ("kprobe", Means::Kprobe),
            ("tracepoint", Means::Tracepoint),
        ];
        let first = std::env::var(FIRST_MEANS).unwrap_or(all[0].0.into());
        for (label, means) in all.into_iter().skip_while(|&(label, _)| label != first) {
            match self.attach_by(means, ebpf, hook) {
                Ok((program, link)) => {
                    log::debug!("{} is attached by {label}", hook.program);
                    let earlier_skips = skips_of(ebpf, &program);
                    let link = Some(link);
                    return State::Attached(Attached {
                        program,
                        earlier_skips,
                        means,
                        link,
                        rests: 0,
                    });
                }
                Err(error) => log::debug!("cannot attach {} by {label}: {error:#}", hook.program),
            }
        }
        log::warn!(
            "this kernel allows no hook on {} or {}, so less is known of some orphans' use",
            hook.function,
            hook.tracepoint
        );
        State::Impossible
    }

    /// Gives the program's name too.
    fn attach_by(&self, means: Means, ebpf: &mut Ebpf, hook: &Hook) -> Result<(String, Link)> {
        match means {
            Means::Fentry => {
                let fentry: &mut FEntry = program(ebpf, hook.program)?;
                let link = fentry.attach()?;
                Ok((hook.program.into(), Arc::new(fentry.take_link(link)?)))
            }
            Means::Kprobe => {
                let name = format!("{}_probe", hook.program);
                let kprobe: &mut KProbe = program(ebpf, &name)?;
                if kprobe.fd().is_err() {
                    kprobe.load()?;
                }
                let link = kprobe.attach(hook.function, 0)?;
                Ok((name, Arc::new(kprobe.take_link(link)?)))
            }
            Means::Tracepoint => {
                Ok((hook.tracepoint.into(), self.attach_once(ebpf, hook.tracepoint)?))
            }
        }
    }

    fn attach_once(&self, ebpf: &mut Ebpf, name: &str) -> Result<Link> {
        let attached = self.states.iter().filter_map(State::attached);
        let mut same = attached.filter(|hook| hook.program == name);
        if let Some(link) = same.find_map(|hook| hook.link.clone()) {
            return Ok(link);
        }
        let tracepoint: &mut RawTracePoint = program(ebpf, name)?;
        if tracepoint.fd().is_err() {
            tracepoint.load()?;
        }
        let link = tracepoint.attach(name)?;
        Ok(Arc::new(tracepoint.take_link(link)?))
    }
}

fn is_attached(states: &[State], hook: u8) -> bool {
    matches!(states.get(usize::from(hook)), Some(State::Attached(_)))
}
