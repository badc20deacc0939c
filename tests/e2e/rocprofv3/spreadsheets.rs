//! A `counter_collection.csv` that was saved again, and files that are not one.

use super::*;

const ADD: &str = "add(float*, int)";

fn traced() -> Scratch {
    traced_script(&[], &["_Z3addPfi", "2048", "3"])
}

fn with_values([first, second, third]: [&str; 3]) -> String {
    collection(&[
        (1, ADD, 2048, "SQ_WAVES", first),
        (2, ADD, 2048, "SQ_WAVES", second),
        (3, ADD, 2048, "SQ_WAVES", third),
    ])
}

/// With semicolons, no quotes, and times that have lost their digits.
fn european(values: [&str; 3]) -> String {
    let text =
        with_values(["A!", "B!", "C!"]).replace(", ", "~").replace(',', ";").replace('~', ", ");
    let text = text.replace('"', "").replace("1234567890123456", "1,23457E+15");
    ["A!", "B!", "C!"]
        .iter()
        .zip(values)
        .fold(text, |text, (place, value)| text.replace(place, value))
}

#[test]
fn a_copy_reads_the_same() {
    let scratch = traced();
    let original = with_values(["16384.000000", "12.125000", "2.50000000e-01"]);
    let (header, rows) = original.split_once('\n').unwrap();
    let (first, rest) = rows.split_once('\n').unwrap();
    for copy in [
        original.clone(),
        format!("\u{feff}{}", original.replace('\n', "\r\n")),
        original.replace('\n', "\r"),
        format!("Counters of run 3,,\n\n{header}\n,,,\n{rest}\n\n{header}\n{first},,\n"),
        format!(
            "{}\n{}",
            header.to_uppercase().replace('_', " "),
            rows.replacen(ADD, &ADD.to_uppercase(), 3)
        ),
        with_values(["16384", "12.125", "0.25"]),
        with_values(["\"16,384\"", "12.125", "0.25"]).replace(",2048,", ",\"2,048\","),
        with_values(["1.6384E+04", " 1.2125E+01 ", "2.50E-01"]),
        european(["16384", "12,125", "0,25"]),
        format!("sep=;\n{}", european(["16.384", "12,125", "2,50E-01"])),
        european(["16 384,00", "12,125", "0,25"]).replace(';', "\t"),
    ] {
        let finished = import(&scratch, &copy);
        assert!(finished.status.success(), "{copy}\n{}", finished.stderr);
        assert_eq!(
            file(&scratch, "kernels").project("SQ_WAVES"),
            ["16384", "12.125", "0.25"],
            "{copy}"
        );
    }
}

#[test]
fn a_copy_that_cannot_be_trusted_is_refused_with_the_cause() {
    let scratch = traced();
    let original = with_values(["1", "2", "3"]);
    for (copy, words) in [
        (with_values(["1", "1.23457E+11", "3"]), &["line 3", "1.23457E+11", "lost digits"][..]),
        (european(["1", "2", "16,384"]), &["line 4", "decimal mark or a thousands separator"]),
        (european(["16.384.000.000", "2", "3"]), &["line 2", "taken a decimal point for"]),
        (with_values(["1", "02-Jan", "3"]), &["line 3", "02-Jan", "not a number"]),
        (original.replace('"', ""), &["line 2", "20 cells", "not in quotes"]),
        (original[..original.len() - 35].into(), &["line 4", "cut off"]),
        (original.replace("\n2,2,", "\n1,1,"), &["dispatch 1 is there twice"]),
        (
            collection(&[(1, ADD, 2048, "A", "1"), (1, "other", 2048, "B", "2")]),
            &["differ in Kernel_Name"],
        ),
        (original.replace("SQ_WAVES", "Duration_ns"), &["Duration_ns", "rename it"]),
        (original.replace("Counter_", "Sum_"), &["no column Counter_Name, Counter_Value", "--pmc"]),
        (collection(&[]), &["no rows"]),
        (String::new(), &["empty"]),
    ] {
        import(&scratch, copy).refused(words);
    }
    let wide: Vec<_> = original.encode_utf16().flat_map(u16::to_le_bytes).collect();
    import(&scratch, wide).refused(&["UTF-8"]);
    scratch.analyze(&[IMPORT[0], "missing.csv"]).refused(&["missing.csv", "No such file"]);
}
