//! The kinds of finding, and the one table of what follows from each.
//!
//! No other code compares kinds. A new one does not compile until its row here is complete.

use std::time::Duration;

use crate::labelled::labelled;

labelled!(Kind {
    UnreapedOrphans = "unreaped-orphans",
    UnreapedChildren = "unreaped-children",
    Abandoned = "abandoned",
    OutputHeld = "output-held",
    Multiplying = "multiplying",
    PidPressure = "pid-pressure",
    StuckExit = "stuck-exit",
    PilingUp = "piling-up",
    LockHeld = "lock-held",
    StopIgnored = "stop-ignored",
    MisreadExit = "misread-exit",
});

labelled!(ActionKind {
    Terminate = "terminate",
    Collect = "collect",
});

#[derive(Clone, Copy)]
pub struct Properties {
    pub remedy: Remedy,
    /// Whether its processes count in the forecast of a PID limit.
    pub fills_limit: bool,
    /// It is found from orphans' pipes and sockets. So it does not resolve, and nothing acts on
    /// it, while those cannot be listed.
    pub needs_descriptors: bool,
    /// It must be absent for at least this long to resolve.
    pub shortest_absence: Duration,
    /// Whether the end of its workload only hides it for now.
    pub returns_after_restart: bool,
    /// What is said when it goes away by itself.
    pub when_stopped: &'static str,
}

/// What `reaper clean` does about it.
#[derive(Clone, Copy)]
pub enum Remedy {
    /// A rule may do this too, unless the guards say otherwise.
    Terminate(TreeGuards),
    /// Only by hand.
    Collect,
    Refuse(&'static str),
}

/// What spares a tree of this kind, beyond the guards that every tree has.
#[derive(Clone, Copy)]
pub struct TreeGuards {
    pub is_only_by_hand: bool,
    /// A rule acts only if the root's parent was killed or failed.
    pub needs_failed_parent: bool,
    /// A rule acts only if it gives the root's name.
    pub needs_name: bool,
    /// A tree that looks like a login or a scheduled job is spared.
    pub spares_sessions: bool,
    /// A rule acts only if the root's nearest living ancestor is an application in its workload.
    pub needs_application_ancestor: bool,
}

const LEAK_HAS_STOPPED: &str = "the leak has stopped, and what it left is gone.";
const NO_ACTION: Remedy = Remedy::Refuse("reaper has no action for this");

impl Kind {
    pub fn properties(self) -> Properties {
        match self {
            Self::UnreapedOrphans => Properties {
                remedy: Remedy::Collect,
                fills_limit: true,
                needs_descriptors: false,
                shortest_absence: Duration::ZERO,
                returns_after_restart: true,
                when_stopped: LEAK_HAS_STOPPED,
            },
            Self::UnreapedChildren => Properties {
                remedy: Remedy::Refuse(
                    "their parent or tracer may still want these exit statuses, so reaper never takes them",
                ),
                fills_limit: true,
                needs_descriptors: false,
                shortest_absence: Duration::ZERO,
                returns_after_restart: true,
                when_stopped: LEAK_HAS_STOPPED,
            },
            Self::Abandoned => Properties {
                remedy: Remedy::Terminate(TreeGuards {
                    needs_failed_parent: true,
                    needs_name: false,
                    spares_sessions: true,
                    needs_application_ancestor: false,
                    is_only_by_hand: false,
                }),
                fills_limit: true,
                needs_descriptors: false,
                shortest_absence: Duration::ZERO,
                returns_after_restart: true,
                when_stopped: LEAK_HAS_STOPPED,
            },
            Self::OutputHeld => Properties {
                remedy: Remedy::Terminate(TreeGuards {
                    needs_failed_parent: false,
                    needs_name: false,
                    spares_sessions: false,
                    needs_application_ancestor: false,
                    is_only_by_hand: false,
                }),
                // Its trees can be in another finding too, and must not count twice.
                fills_limit: false,
                needs_descriptors: true,
                shortest_absence: Duration::ZERO,
                returns_after_restart: true,
                when_stopped: LEAK_HAS_STOPPED,
            },
            Self::Multiplying => Properties {
                remedy: Remedy::Terminate(TreeGuards {
                    needs_failed_parent: false,
                    needs_name: true,
                    spares_sessions: false,
                    needs_application_ancestor: true,
                    is_only_by_hand: false,
                }),
                fills_limit: true,
                needs_descriptors: false,
                shortest_absence: Duration::ZERO,
                returns_after_restart: true,
                when_stopped: LEAK_HAS_STOPPED,
            },
            Self::PilingUp => Properties {
                remedy: Remedy::Refuse(
                    "their parent is alive and may still use them, so reaper never ends them",
                ),
                fills_limit: true,
                needs_descriptors: false,
                shortest_absence: Duration::ZERO,
                returns_after_restart: true,
                when_stopped: "the processes that had piled up are gone.",
            },
            Self::LockHeld => Properties {
                remedy: Remedy::Terminate(TreeGuards {
                    needs_failed_parent: false,
                    needs_name: false,
                    spares_sessions: false,
                    needs_application_ancestor: false,
                    is_only_by_hand: true,
                }),
                fills_limit: false,
                needs_descriptors: true,
                shortest_absence: Duration::ZERO,
                returns_after_restart: true,
                when_stopped: "the orphans that held the lock are gone.",
            },
            Self::PidPressure => Properties {
                remedy: NO_ACTION,
                fills_limit: false,
                needs_descriptors: false,
                // A forecast comes and goes with the noise in it.
                shortest_absence: Duration::from_secs(60),
                returns_after_restart: true,
                when_stopped: "this limit refuses no fork, and no refusal is forecast within a day.",
            },
            Self::StuckExit => Properties {
                remedy: NO_ACTION,
                fills_limit: true,
                needs_descriptors: false,
                shortest_absence: Duration::ZERO,
                returns_after_restart: false,
                when_stopped: "it has finished exiting.",
            },
            Self::StopIgnored => Properties {
                remedy: NO_ACTION,
                fills_limit: false,
                needs_descriptors: false,
                shortest_absence: Duration::ZERO,
                returns_after_restart: true,
                when_stopped: "the container is gone. Expect the same at its next stop.",
            },
            Self::MisreadExit => Properties {
                remedy: NO_ACTION,
                fills_limit: false,
                needs_descriptors: false,
                shortest_absence: Duration::ZERO,
                returns_after_restart: true,
                when_stopped: "it left nothing behind. Expect it again when an adopted process fails.",
            },
        }
    }

    /// `None` if it has no live trees to terminate.
    pub fn tree_guards(self) -> Option<TreeGuards> {
        match self.properties().remedy {
            Remedy::Terminate(guards) => Some(guards),
            Remedy::Collect | Remedy::Refuse(_) => None,
        }
    }
}
