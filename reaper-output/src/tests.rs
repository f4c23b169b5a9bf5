use insta::assert_snapshot;

use super::{Page, Siblings, samples};

fn at_80_columns(write: impl FnOnce(&mut Page)) -> String {
    let mut page = Page::wrapped(80);
    write(&mut page);
    page.text
}

#[test]
fn status() {
    assert_snapshot!(at_80_columns(|page| page.status(&samples::status())));
}

#[test]
fn tree() {
    assert_snapshot!(at_80_columns(|page| page.tree(&samples::tree(), Siblings::Grouped)));
}

#[test]
fn explain() {
    assert_snapshot!(at_80_columns(|page| page.story(&samples::story())));
}

#[test]
fn clean() {
    let action = samples::collection();
    assert_snapshot!(at_80_columns(|page| {
        page.plan(&action.plan);
        page.outcome(&action);
    }));
}

#[test]
fn colour_changes_no_text() {
    let (mut plain, mut coloured) =
        (Page::wrapped(80), Page { has_color: true, ..Page::wrapped(80) });
    for page in [&mut plain, &mut coloured] {
        page.status(&samples::status());
        page.story(&samples::story());
    }
    let mut pieces = coloured.text.split('\x1b');
    let first = pieces.next().unwrap().to_owned();
    let stripped = pieces.fold(first, |text, piece| text + piece.split_once('m').unwrap().1);
    assert!(coloured.text.len() > plain.text.len());
    assert_eq!(stripped, plain.text);
}

#[test]
fn a_wide_name_takes_two_columns_for_each_character() {
    let mut page = Page::wrapped(40);
    page.paragraph(0, &["日本語日本語.py"; 3].join(" "));
    assert_eq!(page.text, "日本語日本語.py 日本語日本語.py\n日本語日本語.py\n");
}
