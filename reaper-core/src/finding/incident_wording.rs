//! Puts `stop-ignored` and `misread-exit` into words, with their fixes.

use super::account::Account;
use super::advice::how_to_add_an_init;
use super::{Facts, MisreadExit, Reaction, Response, StopIgnored, Wrapper, advice};
use crate::duration::brief;
use crate::report::Origin;
use crate::text::counted;
use crate::workload::names::Runtime;

impl Facts {
    pub(super) fn stop_ignored(&self, leak: &StopIgnored) -> Account {
        let (signal, waited, name) = (&leak.signal, brief(leak.waited), self.at_fault_name());
        let mut summary =
            format!("{} was sent {signal}, and was killed {waited} later.", self.who());
        if self.at_fault != self.culprit {
            summary += &format!(" The signal was passed on to {name}.");
        }
        summary += &match (leak.response, &leak.wrapper) {
            (Response::NoHandler, _) => {
                format!(
                    " {name} has no handler for it, so the kernel dropped it, as it does for a PID 1."
                )
            }
            (Response::Ignores, _) => format!(" {name} ignores it."),
            (Response::NeverTaken, _) => {
                format!(" {name} never took it: it blocks that signal, or was stopped or stuck.")
            }
            (Response::Handles, Some(_)) => format!(" {name} catches it, and did not pass it on."),
            (Response::Handles, None) => {
                format!(" {name} catches it, but had not ended when the grace period did.")
            }
        };
        if let Some(Wrapper { server, children, .. }) = &leak.wrapper {
            summary += &match children.saturating_sub(1) {
                0 => format!(" {server} never got the signal."),
                more => format!(" {server} and {more} more never got the signal."),
            };
        }
        if leak.was_idle {
            summary += " The container was idle, so this only cost time.";
        }
        let headline = match leak.is_drain() {
            true => format!("{name} was killed {waited} into its stop"),
            false => format!("{signal} did not stop {name}, which was killed after {waited}"),
        };
        Account::new(headline, summary)
    }

    pub(super) fn fix_for_stop(&self, leak: &StopIgnored) -> String {
        let (signal, name) = (&leak.signal, self.at_fault_name());
        let init = how_to_add_an_init(leak.runtime);
        match (&leak.wrapper, leak.response) {
            (Some(Wrapper { server, children: 1, is_shell: true }), _) => {
                format!(
                    "have {name} start the server with exec (`exec {}`), so that it gets {signal} itself",
                    server.name
                )
            }
            (Some(Wrapper { is_shell: true, .. }), _) => format!(
                "have {name} pass the signal on: start its children in the background, trap {signal} to signal them, and wait for them"
            ),
            (Some(Wrapper { server, .. }), _) => format!(
                "have {name} handle {signal} and pass it on to {0}, or start {0} directly",
                server.name
            ),
            (None, Response::NoHandler) if leak.was_idle => format!("run under an init: {init}"),
            (None, Response::NoHandler) => {
                format!("have {name} handle {signal}, or run it under an init: {init}")
            }
            (None, Response::Ignores) => format!(
                "have {name} handle {signal}, or set the image's STOPSIGNAL to a signal that stops it"
            ),
            (None, Response::NeverTaken) => {
                format!("have {name} unblock {signal} and handle it")
            }
            (None, Response::Handles) => format!(
                "give it a longer grace period ({}) if it was still draining; otherwise have {name} exit on {signal}",
                grace_setting(leak.runtime)
            ),
        }
    }

    pub(super) fn misread_exit(&self, leak: &MisreadExit) -> Account {
        let (name, adopted) = (self.culprit_name(), &leak.adopted);
        let (did, headline) = match &leak.reaction {
            Reaction::Signalled { signal, children } => (
                format!("collected it, and sent {signal} to {children} of its own children"),
                "signalled its children",
            ),
            Reaction::Ended(death) => (death.in_a_sentence(), "ended"),
        };
        let summary = format!(
            "{} adopted {} (PID {} as {name} sees it), which {}. Within {} {name} {did}. It seems to take that for the failure of one of its own.",
            self.who(),
            adopted.name,
            adopted.ns_pid,
            leak.death.in_a_sentence(),
            counted(leak.delay.as_millis() as usize + 1, "millisecond"),
        );
        let headline = format!("{name} {headline} when the adopted {} failed", adopted.name);
        let mut account = Account::new(headline, summary);
        if let Some(text) = advice::at_the_source(&self.origins) {
            account.detail("at the source", text);
        }
        account
    }

    pub(super) fn fix_for_misread(&self, leak: &MisreadExit) -> String {
        let name = self.culprit_name();
        let for_adopter = match leak.adopter_is_subreaper {
            true => format!(
                "have {name} ignore the exits of processes that it did not start, or stop it being a subreaper"
            ),
            false => format!(
                "run {name} under an init, which then adopts in its place: {}",
                how_to_add_an_init(leak.runtime)
            ),
        };
        let adopted = &leak.adopted.name;
        match self.origins.first() {
            Some(Origin { entered: true, signal: Some(_), .. }) => {
                format!("{for_adopter}. Also give the probe that runs {adopted} a longer timeout")
            }
            Some(origin) if origin.parent_name() != &**adopted => {
                format!("{for_adopter}. Also have {} wait for {adopted}", origin.parent_name())
            }
            _ => for_adopter,
        }
    }
}

impl StopIgnored {
    pub(super) fn is_drain(&self) -> bool {
        self.response == Response::Handles && self.wrapper.is_none()
    }

    pub(super) fn will_not_help(&self) -> &'static str {
        match self.wrapper {
            _ if self.is_drain() => "an init (the signal has arrived)",
            Some(_) => "a longer grace period, an init that signals only its own child",
            None => "a longer grace period",
        }
    }
}

fn grace_setting(runtime: Option<Runtime>) -> &'static str {
    match runtime {
        Some(Runtime::Kubernetes) => "terminationGracePeriodSeconds",
        Some(Runtime::Docker) => "--stop-timeout, or stop_grace_period in Compose",
        Some(Runtime::Podman) => "--stop-timeout",
        None => "terminationGracePeriodSeconds, or the runtime's --stop-timeout",
    }
}
