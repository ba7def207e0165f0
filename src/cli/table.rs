//! Lays out rows of text in aligned columns.

/// Returns one line for each row.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().collect();
    let mut widths = [0; N];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    rows.iter().map(|row| pad_row(row, &widths)).collect()
}

fn pad_row(cells: &[String], widths: &[usize]) -> String {
    let line: String = cells.iter().zip(widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
    line.trim_end().to_owned()
}
