mod fake;

use std::time::Duration;

use fake::{Fake, SERVER, Server};
use serde_json::{Value, json};
use weir_sdk::arrow_array::cast::AsArray;
use weir_sdk::arrow_array::types::Int64Type;
use weir_sdk::source::{Budget, Next, Planner as _, Progress, Reader as _};
use weir_sdk::{Context, Pattern, Result, TableName};

use super::discovery::{Listed, Selection};
use super::*;

/// Copies the server's table as the host would, and returns its rows in their order.
fn copy(server: Server, options: Value) -> Result<Vec<Option<i64>>> {
    SERVER.set(server);
    let context = Context { parallelism: 2, fence: 1, ..Context::default() };
    let mut planner = Planner::<Fake>::open(serde_json::from_value(options.clone())?, &context, State::default())?;
    let mut reader = Reader::<Fake>::open(serde_json::from_value(options)?, &context)?;
    let tables = planner.discover(Vec::new())?;
    let mut rows = Vec::new();
    let mut finished = Vec::new();
    loop {
        let plan = planner.plan(std::mem::take(&mut finished), 0)?;
        for (split, _) in plan.splits {
            reader.assign(0, split, tables.clone())?;
            while let Some(output) = reader.poll(Budget { rows: 100, bytes: 1 << 20, wait: Duration::ZERO })? {
                rows.extend(output.rows.iter().flat_map(|(batch, _)| batch.column(0).as_primitive::<Int64Type>()));
                if let Progress::Finished(split) = output.progress {
                    finished.push(split);
                }
            }
        }
        if plan.next == Next::Done {
            rows.sort_unstable();
            return Ok(rows);
        }
    }
}

fn rows(values: impl IntoIterator<Item = i64>) -> Vec<Option<i64>> {
    values.into_iter().map(Some).collect()
}

#[test]
fn ranges_take_every_row_once() {
    use KeyOrder::{Integer, Opaque};
    let with_nulls = [vec![None, None], rows([-7, -7]), rows(0..36)].concat();
    let cases = [
        ("dense", rows(-5..35), Some(Integer), None, 4),
        ("one more than a range", rows(1..=11), Some(Integer), None, 2),
        ("sparse", rows((0..40).map(|n| n * 1000)), Some(Integer), None, 4),
        ("the extremes", rows([i64::MIN, 0, i64::MAX]), Some(Integer), None, 1),
        ("opaque", rows(0..25), Some(Opaque), None, 3),
        ("empty", Vec::new(), Some(Integer), None, 0),
        ("no key", with_nulls.clone(), None, None, 1),
        ("split_by", with_nulls, None, Some("n"), 4),
        ("split_by with nothing but NULL", vec![None; 3], None, Some("n"), 1),
    ];
    for (name, rows, order, split_by, splits) in cases {
        let copied = copy(
            Server { rows: rows.clone(), order, ..Server::default() },
            json!({ "split_rows": 10, "split_by": split_by }),
        );
        assert_eq!(copied.unwrap(), rows, "{name}");
        assert_eq!(SERVER.with_borrow(|server| (server.splits, server.snapshots.len())), (splits, 1), "{name}");
    }
}

#[test]
fn a_copy_goes_on_under_a_new_snapshot_and_at_last_without_any() {
    for (order, pages_per_snapshot, snapshots) in
        [(Some(KeyOrder::Integer), 9, 2), (Some(KeyOrder::Integer), 0, 8), (None, 0, 1)]
    {
        let server =
            Server { rows: rows(0..40), order, pages_per_snapshot: Some(pages_per_snapshot), ..Server::default() };
        assert_eq!(copy(server, json!({ "split_rows": 10 })).unwrap(), rows(0..40));
        assert_eq!(SERVER.with_borrow(|server| server.snapshots.len()), snapshots);
    }
}

#[test]
fn an_exact_copy_never_leaves_its_snapshot() {
    let server = |pages_per_snapshot| Server {
        rows: rows(0..40),
        order: Some(KeyOrder::Opaque),
        pages_per_snapshot,
        ..Server::default()
    };
    assert_eq!(copy(server(None), json!({ "consistency": "exact" })).unwrap(), rows(0..40));
    assert!(copy(server(Some(2)), json!({ "consistency": "exact" })).unwrap_err().has_code(SNAPSHOT_LOST));
}

#[test]
fn a_glob_takes_only_the_base_tables_of_users() {
    let catalog = ["shop.orders", "shop.view", "shop._weir_state", "crm.orders", "system.orders"].map(|name| Listed {
        name: TableName::parse(name),
        is_base_table: !name.ends_with("view"),
        is_system: name.starts_with("system"),
        is_named_in_any_database: false,
    });
    let cases = [
        (None, "shop.orders crm.orders"),
        (Some("*"), "shop.orders"),
        (Some("*.orders"), "shop.orders crm.orders"),
        (Some("system.*"), "system.orders"),
        (Some("view"), "shop.view"),
        (Some("shop._weir_state"), "shop._weir_state"),
    ];
    for (pattern, expected) in cases {
        let patterns = pattern.map(|text| [Pattern::from(text.to_owned())]);
        let selection =
            Selection { tables: patterns.as_ref().map(|one| &one[..]), exclude: &[], database: Some("shop") };
        let taken = catalog.iter().filter(|table| selection.takes(table)).map(|table| table.name.to_string());
        assert_eq!(Vec::from_iter(taken).join(" "), expected);
    }
}
