mod fake;

use fake::{Fake, Nothing, SERVER, Server};
use serde_json::{Value, json};
use weir_sdk::columns::typed_field;
use weir_sdk::sink::Delivery::{Idempotent, Transactional};
use weir_sdk::sink::{Committer as _, Distribution, PROGRESS_SLOT, Target, Writer as _};
use weir_sdk::{ChangeKind, ColumnMetadata, Context, ErrorClass, RecordBatch, Result, Table, TableInfo, TableName};

use super::delivery::{Constraints, choose};
use super::evolve::evolve;
use super::*;

/// Columns are written as `name:type`, or as `name<former:type`. The words of `traits` set the table's info.
fn table(columns: &str, traits: &str) -> Table {
    let has = |word| traits.split(' ').any(|own| own == word);
    let field = |column: &str| {
        let (names, kind) = column.split_once(':').unwrap();
        match names.split_once('<') {
            Some((name, former)) => typed_field(name, kind).unwrap().with_former_name(former.into()),
            None => typed_field(names, kind).unwrap(),
        }
    };
    let fields = Vec::from_iter(columns.split(' ').map(field));
    let info = TableInfo {
        name: TableName::new("src", "t"),
        key: if has("keyed") { vec![fields[0].name().clone()] } else { Vec::new() },
        changes: has("changes"),
        repeats: has("repeats"),
        restarts: has("restarts"),
        omits_values: has("omits"),
        ..TableInfo::default()
    };
    Table::new(info, fields).unwrap()
}

fn target(table: Table, options: Value) -> TargetOf<Fake> {
    Target::new(table, serde_json::from_value(options).unwrap())
}

fn context(fence: u64) -> Context {
    Context { run: "run".into(), fence, ..Context::default() }
}

fn committer(fence: u64) -> Committer<Fake> {
    let mut committer = Committer::open(serde_json::from_value(json!({})).unwrap(), &context(fence)).unwrap();
    committer.recover(true, Vec::new()).unwrap();
    committer
}

/// Starts with a server whose table `t`, if it has one, has the column `id` and no index.
fn start(holds_rows: Option<bool>) -> Committer<Fake> {
    let columns = vec![TargetColumn { name: "id".into(), ..TargetColumn::default() }];
    let existing = holds_rows
        .map(|holds| (TableName::new("dst", "t"), (TargetTable { columns, ..TargetTable::default() }, holds)));
    SERVER.set(Server { tables: existing.into_iter().collect(), ..Server::default() });
    committer(1)
}

/// Plans a change, and applies it twice, as after a crash.
fn change(committer: &mut Committer<Fake>, target: &mut TargetOf<Fake>, kind: ChangeKind) -> Result<()> {
    let previous = (kind == ChangeKind::Define && target.plan.is_some()).then(|| target.table.clone());
    target.plan = Some(committer.plan(kind, target, previous)?);
    committer.apply(kind, target)?;
    committer.apply(kind, target)
}

fn statements() -> String {
    SERVER.with_borrow_mut(|server| std::mem::take(&mut server.statements)).join(", ")
}

#[test]
fn rows_are_repeated_only_where_that_leaves_no_trace() {
    use Distribution::{Any, Key, Single};
    let keyed = Constraints { has_key: true, unique_indexes: 1, ..Constraints::default() };
    let two_indexes = Constraints { unique_indexes: 2, ..keyed };
    let plain = Constraints::default();
    let cases = [
        ("id:int64", "keyed", keyed, Some((Idempotent, Any))),
        ("id:int64", "keyed changes", keyed, Some((Idempotent, Key))),
        ("id:text", "keyed changes", keyed, Some((Idempotent, Distribution::Table))),
        ("id:int64", "keyed changes omits", keyed, Some((Transactional, Distribution::Table))),
        ("id:int64", "keyed", two_indexes, Some((Idempotent, Distribution::Table))),
        ("id:int64", "keyed changes", two_indexes, Some((Transactional, Distribution::Table))),
        (
            "id:int64",
            "keyed changes",
            Constraints { replaces_stale_rows: true, ..two_indexes },
            Some((Idempotent, Distribution::Table)),
        ),
        (
            "id:int64",
            "keyed changes",
            Constraints { foreign_keys: ForeignKeys::Checked, ..keyed },
            Some((Idempotent, Single)),
        ),
        (
            "id:int64",
            "keyed changes",
            Constraints { foreign_keys: ForeignKeys::Locking, ..keyed },
            Some((Transactional, Single)),
        ),
        ("id:int64", "", plain, Some((Transactional, Any))),
        ("id:int64", "restarts", plain, Some((Idempotent, Any))),
        ("id:int64", "", Constraints { unique_indexes: 1, ..plain }, Some((Transactional, Single))),
        ("id:int64", "changes", plain, Some((Transactional, Distribution::Table))),
        ("id:int64", "keyed changes", plain, None),
        ("id:int64", "keyed repeats", plain, None),
    ];
    for (columns, traits, constraints, expected) in cases {
        assert_eq!(choose(&table(columns, traits), Write::Upsert, constraints).ok(), expected, "{columns} {traits}");
    }
}

#[test]
fn a_copy_that_starts_again_takes_back_only_its_own_rows() {
    use ChangeKind::{Copied, Define, Reset};
    let cases = [
        (None, json!({}), "create t, empty t, alter t, index"),
        (Some(false), json!({}), "alter t, empty t, alter t"),
        (Some(true), json!({ "existing": "overwrite" }), "empty t, alter t, empty t, alter t"),
        (
            Some(true),
            json!({ "existing": "append" }),
            "alter t, create staging, drop staging, create staging, alter t, alter staging, move, drop staging",
        ),
    ];
    for (holds_rows, options, expected) in cases {
        let mut committer = start(holds_rows);
        let mut target = target(table("id:int64", "restarts"), options);
        for kind in [Define, Reset, Define, Copied] {
            change(&mut committer, &mut target, kind).unwrap();
        }
        assert_eq!(statements(), expected);
    }
}

#[test]
fn rows_that_are_there_stop_a_job_that_does_not_say_what_to_do() {
    let refusal = change(&mut start(Some(true)), &mut target(table("id:int64", ""), json!({})), ChangeKind::Define);
    assert!(refusal.unwrap_err().message.starts_with("dst.t: it already holds rows"));
    assert_eq!(statements(), "");
}

#[test]
fn schema_changes_decides_what_is_followed() {
    let previous = table("id:int64 a:int32 b:text", "keyed");
    let cases = [
        ("id:int64 a:int32 b:text c:text", [Some("add c"), Some("add c"), Some("add c"), None]),
        ("id:int64 a:int64 b:text", [Some("Widen a"), Some("Widen a"), Some("Widen a"), None]),
        ("id:int64 a:text b:text", [None, Some("Force a"), Some("Withheld a"), None]),
        ("id:int64 a:int32", [None, Some("drop b"), Some("abandon b"), None]),
        ("id:int64 a:int32 c<b:text", [None, Some("rename c"), Some("abandon b, add c"), None]),
        ("no<id:int64 a:int32 b:text", [None, Some("rename no"), None, None]),
        ("a:int32 id:int64 b:text", [None, Some("key"), None, None]),
    ];
    for (columns, expected) in cases {
        let followed = [None, Some("evolve"), Some("additive"), Some("fail")].map(|policy| {
            let target = target(table(columns, "keyed"), json!({ "schema_changes": policy }));
            let evolution = evolve(&Fake, &target, &previous, previous.name(), None).ok()?;
            let describe = |change: &ColumnChange| match change {
                ColumnChange::Drop(name) => Some(format!("drop {name}")),
                ColumnChange::Abandon(name) => Some(format!("abandon {name}")),
                ColumnChange::Add { field, .. } => Some(format!("add {}", field.name())),
                ColumnChange::Keep { former, field, .. } if former.name() != field.name() => {
                    Some(format!("rename {}", field.name()))
                }
                ColumnChange::Keep { retype: Retype::Unchanged, .. } => None,
                ColumnChange::Keep { field, retype, .. } => Some(format!("{retype:?} {}", field.name())),
            };
            let key = evolution.changes_key.then(|| "key".to_owned());
            Some(Vec::from_iter(evolution.columns.iter().filter_map(describe).chain(key)).join(", "))
        });
        assert_eq!(followed.each_ref().map(Option::as_deref), expected, "{columns}");
    }
}

#[test]
fn a_successor_fences_an_earlier_process_and_learns_what_it_committed() {
    let mut earlier = start(None);
    let mut target = target(table("id:int64", ""), json!({}));
    change(&mut earlier, &mut target, ChangeKind::Define).unwrap();
    let mut writer = Writer::<Fake>::open(target.options.clone(), &Context { slot: 3, ..context(1) }).unwrap();
    writer.define(&target).unwrap();
    writer.write(&target, RecordBatch::new_empty(target.table.schema.clone())).unwrap();
    writer.prepare(7).unwrap();
    writer.committed(7).unwrap();
    earlier.commit(8, Vec::new(), Vec::new()).unwrap();

    assert_eq!(committer(9).recover(false, Vec::new()).unwrap(), [(3, 7), (PROGRESS_SLOT, 8)]);
    let late = writer.write(&target, RecordBatch::new_empty(target.table.schema.clone()));
    assert_eq!(late.unwrap_err().class, ErrorClass::Fenced);
    assert_eq!(earlier.finish().unwrap_err().class, ErrorClass::Fenced);
}

#[test]
fn a_target_that_is_set_back_while_the_job_runs_is_noticed() {
    let mut committer = start(None);
    let restored = SERVER.with_borrow(|server| server.state.clone());
    committer.commit(2, Vec::new(), Vec::new()).unwrap();
    SERVER.with_borrow_mut(|server| server.state = restored);
    assert_eq!(committer.commit(3, Vec::new(), Vec::new()).unwrap_err().class, ErrorClass::Transient);
}

#[test]
fn each_further_attempt_at_a_batch_takes_more_care() {
    let mut target = target(table("id:int64", "keyed"), json!({}));
    change(&mut start(None), &mut target, ChangeKind::Define).unwrap();
    let mut writer = Writer::<Fake>::open(target.options.clone(), &context(1)).unwrap();
    writer.define(&target).unwrap();
    SERVER.with_borrow_mut(|server| server.outcomes = vec![Outcome::NeedsIsolation, Outcome::BulkLoadFailed]);
    for _ in 0..2 {
        writer.write(&target, RecordBatch::new_empty(target.table.schema.clone())).unwrap();
    }
    assert_eq!(statements(), "create t, load, undo, insert, undo, isolate, commit, insert, commit");
}

#[test]
fn a_plan_of_version_1_opens_under_either_name_of_a_member() {
    for name in ["creates", "is_created"] {
        let stored = json!({
            "table": TableName::new("dst", "t"), "write": "upsert", "undo": "needless", name: true,
            "destroys": false, "is_exclusive": true, "was_copied": true, "is_dropped": false,
        });
        assert!(serde_json::from_value::<WritePlan<Nothing>>(stored).unwrap().is_created);
    }
}
