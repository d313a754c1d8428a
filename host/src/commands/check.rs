//! `host check`

use weir_contract::Result;
use weir_contract::documents::{Delivery, Severity};
use weir_contract::table::type_name;
use weir_operations::inspect::{self, SinkReport, TableReport};

use super::JobArguments;
use crate::Exit;
use crate::terminal::{columns, count, show};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub(super) job: JobArguments,
    /// Check a fresh start, ignoring the checkpoint
    #[arg(long)]
    fresh: bool,
}

pub fn execute(mut arguments: Arguments) -> Result<Exit> {
    arguments.job.starts_over = arguments.fresh;
    let job = arguments.job.load()?;
    let report = inspect::check(&job, arguments.fresh)?;
    for table in &report.tables {
        let source = if job.sources.len() > 1 { format!(" of \"{}\"", table.source) } else { String::new() };
        if table.sink_reports.is_empty() {
            show(format_args!("{}{source} reaches no sink\n", table.table.name()))?;
        }
        for sink_report in &table.sink_reports {
            let destination =
                sink_report.plan.destination.clone().unwrap_or_else(|| sink_report.table.name().to_string());
            show(format_args!("{}{source} -> {destination} ({})", table.table.name(), sink_report.sink))?;
            show(format_args!("  {}\n{}\n", guarantee(table, sink_report), column_mapping(sink_report)))?;
        }
    }
    for finding in &report.findings {
        show(format_args!(
            "{}: {}",
            if finding.severity == Severity::Note { "note" } else { "warning" },
            finding.message
        ))?;
    }
    show(format_args!("time zone: {}", report.time_zone.describe()?))?;
    let mut sink_reports = report.tables.iter().flat_map(|table| &table.sink_reports);
    let overall = if sink_reports.any(|sink_report| sink_report.plan.delivery == Delivery::AtLeastOnce) {
        "at least once"
    } else {
        "exactly once"
    };
    let start = match &report.resumes {
        None => "It starts from the beginning.".to_owned(),
        Some(state) if state.complete => "It has completed before; --fresh starts it over.".to_owned(),
        Some(state) => format!("It resumes from its checkpoint of {}.", state.stored_at),
    };
    show(format_args!(
        "{} is valid: {}, delivered {overall}. {start}",
        job.name,
        count(report.tables.len() as u64, "table")
    ))?;
    Ok(Exit::Done)
}

fn guarantee(table: &TableReport, sink_report: &SinkReport) -> String {
    let plan = &sink_report.plan;
    let (promise, restarts) = match plan.delivery {
        Delivery::Staged if plan.hold => ("exactly once: staged, and published when the copy ends", true),
        Delivery::Staged => ("exactly once: staged, and published at each checkpoint", true),
        Delivery::Idempotent => ("exactly once: a repeated row replaces itself", true),
        Delivery::Transactional => ("exactly once: rows commit with each checkpoint", true),
        Delivery::AtLeastOnce => ("at least once: a failure repeats the rows since the last checkpoint", false),
    };
    match (table.table.info.restarts, restarts, plan.delivery) {
        (false, ..) => promise.to_owned(),
        (true, false, _) => "at least once: a failure repeats the whole table".to_owned(),
        (true, true, Delivery::Idempotent) => {
            "exactly once: an interrupted copy is removed, and starts again".to_owned()
        }
        (true, true, _) => format!("{promise}; an interrupted copy starts again"),
    }
}

fn column_mapping(sink_report: &SinkReport) -> String {
    columns(sink_report.table.columns().iter().enumerate().map(|(index, column)| {
        let target = sink_report.plan.column_types.get(index).map(|name| format!("-> {name}"));
        let key = if sink_report.table.info.key.contains(column.name()) { "key" } else { "" };
        vec![column.name().clone(), type_name(column), target.unwrap_or_default(), key.to_owned()]
    }))
}
