//! `terminate` and `collect` on real processes, through `reaper clean` and the daemon's rules.

mod audit;
mod browsers;
mod clean;
#[cfg(target_arch = "x86_64")]
mod collect;
#[cfg(target_arch = "x86_64")]
mod collect_refusals;
mod guards;
mod healthy;
mod names;
mod outcomes;
mod pace;
mod permits;
mod pods;
mod reload;
mod reuse;
mod rules;
mod selectors;
mod stuck;
mod terminate;
