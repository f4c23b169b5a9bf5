//! Real leaks get the right verdict, and healthy workloads get none.

mod abandoned;
mod advice;
mod browsers;
mod configuration;
mod control;
mod first_look;
mod forecast;
mod healthy;
mod hostile;
mod life;
mod limits;
mod look_alikes;
mod output_held;
mod pressure;
mod reparents;
mod stuck_exit;
mod unreaped;
