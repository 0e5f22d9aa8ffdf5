//! Aligning rows whose clusters may each have other columns for the same kind.

use super::format::Row;

/// The columns that any row so far has had, each with its width.
#[derive(Default)]
pub(super) struct Columns(Vec<(String, usize)>);

impl Columns {
    /// Returns the column of each cell. A title that a row has twice, such as `CLUSTER`, gets two columns.
    fn places(&self, row: &Row) -> Vec<Option<usize>> {
        let place = |(index, (title, _)): (usize, &(String, String))| {
            let earlier = row[..index].iter().filter(|(other, _)| other == title).count();
            let same = self.0.iter().enumerate().filter(|(_, (other, _))| other == title);
            same.map(|(place, _)| place).nth(earlier)
        };
        row.iter().enumerate().map(place).collect()
    }

    /// Makes room for a row. Returns whether that took a new column.
    pub(super) fn fit(&mut self, row: &Row) -> bool {
        let before = self.0.len();
        for (place, (title, text)) in self.places(row).into_iter().zip(row) {
            let width = text.chars().count().max(title.chars().count());
            match place {
                Some(place) => self.0[place].1 = self.0[place].1.max(width),
                None => self.0.push((title.clone(), width)),
            }
        }
        self.0.len() > before
    }

    fn join<'a>(&self, texts: impl Iterator<Item = &'a str>) -> String {
        let padded = texts.zip(&self.0).map(|(text, (_, width))| format!("{text:width$}   "));
        format!("{}\n", String::from_iter(padded).trim_end())
    }

    pub(super) fn titles(&self) -> String {
        self.join(self.0.iter().map(|(title, _)| title.as_str()))
    }

    pub(super) fn line(&self, row: &Row) -> String {
        let mut texts = vec![""; self.0.len()];
        for (place, (_, text)) in self.places(row).into_iter().zip(row) {
            place.into_iter().for_each(|place| texts[place] = text);
        }
        self.join(texts.into_iter())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cell_goes_under_its_own_title() {
        let row = |cells: &[(&str, &str)]| {
            Row::from_iter(cells.iter().map(|(a, b)| (a.to_string(), b.to_string())))
        };
        let old = row(&[("CLUSTER", "a"), ("AGE", "1d")]);
        let new = row(&[("CLUSTER", "b"), ("CLUSTER", "own"), ("READY", "True"), ("AGE", "20m")]);
        let mut columns = Columns::default();
        assert!(columns.fit(&old) && columns.fit(&new) && !columns.fit(&old));
        let table = [columns.titles(), columns.line(&old), columns.line(&new)].concat();
        assert_eq!(
            table,
            "CLUSTER   AGE   CLUSTER   READY\na         1d\nb         20m   own       True\n"
        );
    }
}
