//! The files of the status page and of the fleet's pages, which the binary carries.

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "charts.js",
    "controls.js",
    "diagram.js",
    "dom.js",
    "events.js",
    "fleet/api.js",
    "fleet/app.js",
    "fleet/chart.js",
    "fleet/fleet.css",
    "fleet/index.html",
    "fleet/job.js",
    "fleet/jobs.js",
    "fleet/parts.js",
    "fleet/run.js",
    "format.js",
    "index.html",
    "latency.js",
    "layout.js",
    "page.css",
    "page.js",
    "request.js",
    "tables.js",
    "ticker.js",
    "token.js"
];

/// With its content type.
pub fn file(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, content) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let kind = match name.rsplit('.').next()? {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        _ => "text/javascript; charset=utf-8",
    };
    Some((kind, content))
}
