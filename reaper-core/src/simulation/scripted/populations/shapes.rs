//! What the containers of a simulated day do.

use std::ops::Range;

use super::super::FAILURE;
use crate::report::Kind;
use crate::signal::SIGKILL;
use crate::simulation::kernel::{Into, Kernel, Step};
use crate::simulation::truth::{Group, Habit, Id, Life, MILLISECOND, MINUTE, SECOND};

pub struct Shape {
    /// The program under the container's init.
    main: &'static str,
    /// Between two steps.
    pub pause: Range<u64>,
    /// How many steps it takes.
    steps: Range<u64>,
    step: fn(&mut Kernel, &mut Actor),
    /// What must be found, and who is at fault.
    pub truth: Option<(Kind, &'static str)>,
}

pub struct Actor {
    pub shape: &'static Shape,
    pub group: Group,
    pub due: u64,
    pub acted_at: u64,
    init: Id,
    main: Id,
    steps_left: u64,
}

const FOR_EVER: Range<u64> = 1 << 40..1 << 41;

impl Actor {
    pub fn new(kernel: &mut Kernel, shape: &'static Shape, group: Group) -> Self {
        let (steps_left, due) = (within(kernel, &shape.steps), kernel.now);
        let mut actor = Self { shape, group, due, acted_at: due, init: 0, main: 0, steps_left };
        actor.start(kernel);
        actor
    }

    pub fn step(&mut self, kernel: &mut Kernel) {
        // Room for whatever one step starts.
        let has_room = kernel.tasks_in(Group::Lab) + 40 < kernel.limits[&Group::Lab];
        if self.steps_left > 0 && has_room {
            self.steps_left -= 1;
            (self.shape.step)(kernel, self);
            self.acted_at = kernel.now;
        }
        self.due = kernel.now + within(kernel, &self.shape.pause);
    }

    fn start(&mut self, kernel: &mut Kernel) {
        self.init = kernel.start_container(self.group, "tini");
        self.main = kernel.run(self.init, self.shape.main);
    }

    fn crash_and_restart(&mut self, kernel: &mut Kernel) {
        kernel.end(self.main, FAILURE);
        kernel.end(self.init, FAILURE);
        kernel.run_for(SECOND);
        self.start(kernel);
    }

    fn workers(&self, kernel: &Kernel) -> Vec<Id> {
        kernel.children(self.main).into_iter().filter(|&id| kernel[id].is_alive()).collect()
    }
}

fn within(kernel: &mut Kernel, range: &Range<u64>) -> u64 {
    range.start + kernel.dice.below(range.end - range.start)
}

/// The innermost first.
fn end_within(kernel: &mut Kernel, processes: &[Id], longest: u64) {
    let life = kernel.dice.below(longest);
    for (delay, &id) in (0..).zip(processes.iter().rev()) {
        kernel.schedule(life + delay * 10 * MILLISECOND, id, Step::Exit(0));
    }
}

const fn healthy(
    main: &'static str,
    pause: Range<u64>,
    step: fn(&mut Kernel, &mut Actor),
) -> Shape {
    Shape { main, pause, steps: FOR_EVER, step, truth: None }
}

pub const HEALTHY: &[Shape] = &[
    // A pool warms up, and then replaces a worker now and then.
    healthy("pool", SECOND..40 * SECOND, |kernel, it| {
        let workers = it.workers(kernel);
        if workers.len() >= 16 && kernel.dice.percent(3) {
            let retired = kernel.dice.pick(&workers);
            kernel.end(retired, 0);
        }
        if it.workers(kernel).len() < 16 {
            kernel.fork(it.main, Into::Same);
        }
    }),
    healthy("cron", MINUTE..MINUTE + 1, |kernel, it| {
        let chain = kernel.run_by_cron(it.main, "report.py");
        end_within(kernel, &chain, 12 * MINUTE);
    }),
    healthy("ci-agent", 20 * SECOND..2 * MINUTE, |kernel, it| {
        let step = kernel.leave_behind(it.main, "step.sh");
        end_within(kernel, &[step], 12 * MINUTE);
    }),
    healthy("supervisord", MINUTE..20 * MINUTE, |kernel, it| {
        it.workers(kernel).into_iter().for_each(|crashed| kernel.end(crashed, FAILURE));
        kernel.run(it.main, "app");
    }),
    // Its backends grow for hours, each with a client.
    healthy("postgres", MINUTE..10 * MINUTE, |kernel, it| {
        if kernel[it.main].files.len() == 1 {
            kernel.listen(it.main, 5432);
        }
        let backend = kernel.fork(it.main, Into::Same).unwrap();
        kernel.accept(backend, 5432);
        kernel.schedule(3 * 60 * MINUTE, backend, Step::Exit(0));
    }),
    healthy("make", MINUTE..30 * MINUTE, |kernel, it| {
        for _ in 0..kernel.dice.below(30) {
            let compiler = kernel.run(it.main, "cc1");
            end_within(kernel, &[compiler], 3 * MINUTE);
        }
    }),
    healthy("flaky", 10 * SECOND..10 * MINUTE, |kernel, it| {
        it.crash_and_restart(kernel);
        (0..8).for_each(|_| _ = kernel.run(it.main, "worker"));
    }),
    // It collects its children late, but within the grace.
    healthy("batcher", MINUTE..3 * MINUTE, |kernel, it| {
        kernel[it.main].habit = Habit::NeverWaits;
        let jobs: Vec<_> = (0..5).map(|_| kernel.run(it.main, "job")).collect();
        jobs.iter().for_each(|&job| kernel.end(job, 0));
        kernel[it.main].habit = Habit::WaitsForAll;
        jobs.into_iter().for_each(|job| kernel.schedule(12 * SECOND, job, Step::BeWaitedFor));
    }),
];

const fn leak(
    main: &'static str,
    truth: (Kind, &'static str),
    step: fn(&mut Kernel, &mut Actor),
) -> Shape {
    Shape { main, pause: 30 * SECOND..90 * SECOND, steps: 20..80, step, truth: Some(truth) }
}

pub const LEAKING: &[Shape] = &[
    leak("stream.js", (Kind::PilingUp, "stream.js"), |kernel, it| {
        _ = kernel.run(it.main, "ffmpeg")
    }),
    leak("cron", (Kind::PilingUp, "notify.py"), |kernel, it| {
        kernel.run_by_cron(it.main, "notify.py");
        let other = kernel.run_by_cron(it.main, "logrotate");
        end_within(kernel, &other, 2 * MINUTE);
    }),
    leak("cron", (Kind::Multiplying, "backup"), |kernel, it| {
        let chain = kernel.run_by_cron(it.main, "backup");
        kernel.leave_behind(chain[2], "dbus-daemon");
        end_within(kernel, &chain, 20 * SECOND);
    }),
    leak("scheduler.py", (Kind::Multiplying, "job"), |kernel, it| {
        kernel.leave_behind(it.main, "chromedriver");
    }),
    Shape {
        pause: SECOND..4 * SECOND,
        steps: 4..5,
        ..leak("supervisord", (Kind::Multiplying, "job"), |kernel, it| {
            kernel.leave_behind(it.main, "agentd");
        })
    },
    leak("render.js", (Kind::Abandoned, "render.js"), |kernel, it| {
        let browser = kernel.run(it.main, "browser");
        kernel.run(browser, "renderer");
        kernel.kill(browser, SIGKILL, Some(it.main));
    }),
    leak("gunicorn", (Kind::UnreapedChildren, "worker"), |kernel, it| {
        while it.workers(kernel).len() < 4 {
            let worker = kernel.run(it.main, "worker");
            kernel[worker].habit = Habit::NeverWaits;
        }
        let workers = it.workers(kernel);
        let worker = kernel.dice.pick(&workers);
        let job = kernel.run(worker, "convert");
        kernel.end(job, 0);
    }),
    // It fills what it may use, crashes, and is started again.
    Shape {
        steps: 3..12,
        ..leak("import.py", (Kind::PidPressure, "import.py"), |kernel, it| {
            let room = 60 + kernel.tasks_in(Group::Lab);
            let before = kernel.limits.insert(Group::Lab, room).unwrap();
            kernel[it.main].habit = Habit::NeverWaits;
            while let Some(child) = kernel.fork(it.main, Into::Same) {
                kernel.end(child, 0);
                assert_eq!(kernel[child].life, Life::Zombie);
            }
            it.crash_and_restart(kernel);
            kernel.limits.insert(Group::Lab, before);
        })
    },
];
