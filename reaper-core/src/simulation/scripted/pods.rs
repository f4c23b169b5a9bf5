//! What the sidecar tells, and what it is told.

use super::{APP, Machine};
use crate::config::Config;
use crate::input::Input;
use crate::report::{Kind, Owner};
use crate::simulation::truth::SECOND;
use crate::views::{self, Selection, Within};
use crate::workload::Pod;
use crate::workload::names::{Names, Runtime};

const RULE: &str = "[[enforce.rule]]\naction = 'terminate'\n";
const OPT_IN: &str = "labels = { 'example.com/clean-up' = 'true' }\n";

fn pod(clean_up: &str) -> Pod {
    Pod {
        namespace: "shop".into(),
        name: "web-1".into(),
        uid: "1a".into(),
        owner: Some(Owner { kind: "Deployment".into(), name: "web".into() }),
        labels: Some([("example.com/clean-up".into(), clean_up.into())].into()),
        images: [("app".into(), "web:1".into())].into(),
        is_gone: false,
    }
}

impl Machine {
    /// Its container is `shop/web-1/app`, and has abandoned a tree.
    fn leaking_pod(config: &str) -> Self {
        let mut machine = Self::calm(config);
        let [namespace, pod, container] = ["shop", "web-1", "app"].map(|name| Some(name.into()));
        let names = Names { namespace, pod, container, runtime: Runtime::Kubernetes, image: None };
        for workload in
            machine.core.model.workloads.iter_mut().filter(|one| one.container_id.is_some())
        {
            workload.names = Some(names.clone());
            workload.cgroup = workload.cgroup.replace("/lab", "/lab/pod1a");
        }
        machine.kernel.run(APP, "worker");
        machine.abandon();
        machine
    }

    fn tell(&mut self, pod: Pod) {
        self.give(Input::Pods(vec![pod]));
        self.review();
    }
}

#[test]
fn a_rule_reaches_a_pod_only_while_it_is_known_to_have_the_label() {
    let mut machine = Machine::leaking_pod(&format!("{RULE}{OPT_IN}"));
    assert_eq!(machine.targets().len(), 0);
    assert!(machine.status().notes.concat().contains("No sidecar has told"));
    for (told, targets) in [
        (pod("false"), 0),
        (Pod { uid: "an-earlier-pod-of-that-name".into(), ..pod("true") }, 0),
        (Pod { namespace: "lab".into(), ..pod("true") }, 0),
        (Pod { labels: None, ..pod("true") }, 0),
        (pod("true"), 1),
    ] {
        machine.tell(told);
        assert_eq!(machine.targets().len(), targets);
    }
    machine.run_for(121 * SECOND);
    assert_eq!(machine.targets().len(), 0, "the sidecar has been silent for too long");
}

#[test]
fn an_ignore_entry_spares_until_the_pod_is_known_and_hides_only_then() {
    let mut machine =
        Machine::leaking_pod(&format!("[[ignore]]\n{OPT_IN}{RULE}namespace = 'shop'"));
    assert!(machine.refusals()[0].contains("owner and labels are unknown"));
    machine.tell(pod("false"));
    assert_eq!(machine.targets().len(), 1);
    machine.tell(pod("true"));
    assert_eq!((machine.status().findings, views::notices(&machine.core)), (vec![], vec![]));
}

#[test]
fn an_owner_is_a_selector_and_a_target() {
    for (pattern, targets) in
        [("web", 1), ("Deployment/web", 1), ("deployment/*", 1), ("job/web", 0)]
    {
        let mut machine = Machine::leaking_pod(&format!("{RULE}owner = '{pattern}'"));
        machine.tell(pod("false"));
        assert_eq!(machine.targets().len(), targets, "{pattern}");
        let selection = Selection { target: Some("shop/deploy/web".into()), ..<_>::default() };
        let status = views::status_of(&machine.core, Within(None), &selection, false).unwrap();
        assert_eq!(status.findings[0].image.as_deref(), Some("web:1"));
    }
}

#[test]
fn the_finding_and_then_the_action_are_told_with_the_fix() {
    let mut machine = Machine::leaking_pod("");
    machine.tell(pod("true"));
    let fix = machine.finding(Kind::Abandoned).fix;
    let mut notices = views::notices(&machine.core);
    machine.reload(&format!("[enforce]\nmode = 'on'\n{RULE}{OPT_IN}"));
    machine.run_for(30 * SECOND);
    notices.extend(views::notices(&machine.core));
    let reasons: Vec<_> = notices.iter().map(|notice| &*notice.reason).collect();
    assert_eq!(reasons, ["Abandoned", "Terminated"]);
    for notice in notices {
        assert!(
            notice.message.contains(&fix) && notice.message.contains("At fault: "),
            "{notice:?}"
        );
    }
}

#[test]
fn labels_that_are_written_wrongly_say_how_to_write_them() {
    for labels in ["{}", "'a=b'", "{ a = true }", "{ example.com = 'x' }", "['a']"] {
        let error = Config::parse(format!("{RULE}labels = {labels}").as_bytes(), "f").unwrap_err();
        assert!(error.to_string().contains("labels = { \"example.com"), "{error}");
    }
}
