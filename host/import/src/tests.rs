//! No damage to a job may end in a panic, or in TOML that can't be parsed.

use super::*;

const SAMPLES: [(&str, &str); 3] = [
    ("a.sql", include_str!("../../../examples/raw-and-totals.sql")),
    (
        "a.json",
        r#"{job: {setting: {speed: {channel: 2}}, content: [{
            reader: {name: 'mysqlreader', parameter: {column: ['a', '`b`', 'c + 1'], where: 'a > $n',
                connection: [{jdbcUrl: ['jdbc:mysql://h/d?useSSL=true'], table: ['t', 'u']}]}},
            transformer: [{name: 'dx_pad', parameter: {columnIndex: 1, paras: ['l', '3', 'x']}}],
            writer: {name: 'txtfilewriter', parameter: {path: 'out', fileName: 'f', writeMode: 'append'}}}]}}"#,
    ),
    (
        "a.yaml",
        "source: {type: mysql, hostname: h, tables: 'a.t[0-9]+'}\nsink: {type: hudi, path: lake}\n\
         transform:\n- {source-table: a.t1, projection: '\\*, __table_name__', table-options: ordering.fields=ts}",
    ),
];

#[test]
fn a_damaged_job_is_refused_or_gives_toml() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = ["", "'", "\"", "`", "(", ")", ",", ";", "${", "$", "é", "\n", "[]", "-1", "."];
    for (name, sample) in SAMPLES {
        assert!(import(Path::new(name), sample, None, &BTreeMap::new(), false).is_ok(), "{name}");
        for _ in 0..3000 {
            let mut text = sample.to_owned();
            let start = random.usize(..sample.len());
            text.replace_range(start..sample.len().min(start + random.usize(..12)), random.choice(pieces).unwrap());
            if let Ok(imported) = import(Path::new(name), &text, None, &BTreeMap::new(), false) {
                assert!(toml::from_str::<toml::Table>(&imported.toml).is_ok(), "{text}");
            }
        }
    }
}
