//! Which pods a person means.

use anyhow::{Result, ensure};
use reaper_core::workload::{Owner, Pod, is_name};

#[derive(Clone, Debug, Default)]
pub struct Target {
    /// `None` for all of them, and for what runs outside pods.
    pub namespace: Option<String>,
    /// A pod's name, or an owner as in `deploy/web`.
    pub name: Option<String>,
}

impl Target {
    /// It also takes `shop/pod/web-1`, `shop/web-1/app` and `shop/deploy/web`, as `status` prints them.
    pub fn parse(text: Option<&str>, namespace: Option<String>) -> Result<Self> {
        let Some(text) = text else { return Ok(Self { namespace, name: None }) };
        let parts: Vec<_> = text.split('/').collect();
        ensure!(
            parts.len() <= 3 && parts.iter().all(|part| is_name(part)),
            "{text:?} is no target; give a pod's name, or an owner as in deploy/web"
        );
        let (own, name) = match parts[..] {
            ["pod" | "pods" | "po", pod] => (None, pod.into()),
            [own, "pod", pod] => (Some(own), pod.into()),
            [own, kind, name] => (Some(own), format!("{kind}/{name}")),
            _ => (None, text.into()),
        };
        Ok(Self { namespace: own.map(Into::into).or(namespace), name: Some(name) })
    }

    pub fn has(&self, pod: &Pod) -> bool {
        let owner = pod.owner.clone().or_else(|| Owner::by_name_of_pod(&pod.name));
        self.name.as_ref().is_none_or(|name| {
            *name == pod.name
                || pod.images.keys().any(|container| *name == format!("{}/{container}", pod.name))
                || owner.as_ref().is_some_and(|owner| owner.answers_to(name))
        })
    }

    /// As a daemon takes it.
    pub fn for_daemon(&self) -> Option<String> {
        match &self.namespace {
            Some(namespace) => Some(format!("{namespace}/{}", self.name.as_deref().unwrap_or(""))),
            None => self.name.clone(),
        }
    }
}

pub fn is_id(text: &str) -> bool {
    text.split_once('-').is_some_and(|(prefix, digits)| {
        matches!(prefix, "f" | "a")
            && digits.len() == 10
            && digits.bytes().all(|it| it.is_ascii_hexdigit())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_can_bring_its_own_namespace() {
        for (text, meaning) in [
            (None, "default/"),
            (Some("web-1"), "default/web-1"),
            (Some("pod/web-1"), "default/web-1"),
            (Some("deploy/web"), "default/deploy/web"),
            (Some("shop/pod/web-1"), "shop/web-1"),
            (Some("shop/deployment/web"), "shop/deployment/web"),
        ] {
            let target = Target::parse(text, Some("default".into())).unwrap();
            assert_eq!(target.for_daemon().unwrap(), meaning);
        }
        for text in ["", "deploy/", "a,b=c", "a/b/c/d"] {
            assert!(Target::parse(Some(text), None).is_err(), "{text}");
        }
    }
}
