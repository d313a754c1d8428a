//! A JDBC URL and its login, as a stage's.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::keys::{Keys, advice};

const DRIVER_TUNING: &str = "useUnicode characterEncoding allowPublicKeyRetrieval rewriteBatchedStatements reWriteBatchedInserts \
                             autoReconnect failOverReadOnly maxReconnects useCursorFetch useServerPrepStmts cachePrepStmts \
                             connectTimeout socketTimeout useCompression allowMultiQueries ApplicationName";

/// Applies the driver's settings to a stage.
pub fn driver_settings(mut settings: Keys, stage: &mut Value, is_source: bool) {
    settings.tuning(DRIVER_TUNING);
    settings.only("tinyInt1isBit", &["false"]);
    settings.only("yearIsDateType", &["false"]);
    if settings.text("serverTimezone").is_some_and(|zone| zone != "UTC") {
        settings.report.note(ZONE_NOTE);
    }
    let zero_dates = settings.choice("zeroDateTimeBehavior", &[("convertToNull", "null"), ("exception", "reject")]);
    if is_source && zero_dates.is_some() {
        stage["zero_dates"] = zero_dates.into();
    }
    let asks_for_tls = ["useSSL", "requireSSL", "ssl"].map(|name| settings.flag(name)).contains(&Some(true));
    let modes = [
        ("disabled", "disabled"),
        ("disable", "disabled"),
        ("preferred", "preferred"),
        ("prefer", "preferred"),
        ("required", "required"),
    ];
    let tls = settings.choice("sslMode", &modes).or(asks_for_tls.then_some("required"));
    let place = if stage["connector"] == "mysql" { &mut stage["client"]["tls"] } else { &mut stage["tls"] };
    *place = tls.map_or(place.take(), Value::from);
    // MySQL's JDBC driver checks no certificate in these modes.
    if tls == Some("required") && stage["connector"] == "mysql" {
        stage["client"]["verify"] = settings.flag("verifyServerCertificate").unwrap_or(false).into();
    }
}

pub const ZONE_NOTE: &str =
    "Weir's sessions run in UTC: a TIMESTAMP keeps its instant, and is shown and compared in UTC";

pub fn mysql_stage(keys: &mut Keys, address: &str) -> Value {
    let client = json!({ "user": keys.text("username"), "password": keys.text("password") });
    json!({ "connector": "mysql", "url": format!("mysql://{address}"), "client": client })
}

/// Takes jdbcUrl, username, password and properties. Of several URLs, the first counts.
pub fn stage(keys: &mut Keys, system: &str, is_source: bool) -> Value {
    let urls = keys.texts("jdbcUrl");
    let url = urls.first().map_or("", |url| url.trim());
    let rest = url.strip_prefix(&format!("jdbc:{system}://")).unwrap_or_else(|| {
        keys.problem("jdbcUrl", format!("it must be like jdbc:{system}://HOST:PORT/DATABASE{}", advice(url)));
        ""
    });
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut stage = if system == "mysql" {
        mysql_stage(keys, address)
    } else {
        let escape = |user: String| {
            if user.contains("${") {
                user
            } else {
                utf8_percent_encode(&user, NON_ALPHANUMERIC).to_string().replace("%5F", "_")
            }
        };
        let url = format!("postgres://{}@{address}", escape(keys.need("username")));
        json!({ "connector": "postgres", "url": url, "secrets": { "password": keys.text("password") } })
    };
    let pairs =
        query.split('&').filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name.to_owned(), value.into()));
    driver_settings(
        Keys::new(keys.report, "the JDBC URL's ".into(), Map::from_iter(pairs).into()),
        &mut stage,
        is_source,
    );
    driver_settings(keys.child("properties"), &mut stage, is_source);
    stage
}
