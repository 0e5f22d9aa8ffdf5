//! The events that wait for each Notifier. They are written in the transaction that makes them true.

use towline_api::ObjectName;
use towline_api::objects::Event;

use crate::database::query;
use crate::transaction::WriteTransaction;
use crate::{Error, Store, rows};

/// The most events that wait for one Notifier. Past that, the oldest are dropped.
const MAX_WAITING: i64 = 10_000;

/// The next event for one Notifier.
#[derive(Debug)]
pub struct Delivery {
    /// The event's place in the Notifier's queue.
    pub place: i64,
    /// The event. It is `None` if a newer replica has stored it, in a form that this one cannot read.
    pub event: Option<Event>,
}

impl WriteTransaction {
    pub(crate) async fn add_delivery(
        &mut self,
        notifier: &ObjectName,
        event: &Event,
    ) -> Result<(), Error> {
        // A place is never used again, even after the queue has been empty.
        let floor = self.revision.0 << 20;
        let last = query("SELECT COALESCE(MAX(place), 0) FROM deliveries WHERE notifier = $1");
        let place =
            last.bind(notifier.as_str()).fetch_number(&mut self.transaction).await?.max(floor) + 1;
        let insert = query("INSERT INTO deliveries VALUES ($1, $2, $3)");
        insert
            .bind(notifier.as_str())
            .bind(place)
            .bind(rows::to_json(event))
            .execute(&mut self.transaction)
            .await?;
        let trim = query(
            "DELETE FROM deliveries WHERE notifier = $1 AND place <=
             (SELECT place FROM deliveries WHERE notifier = $1 ORDER BY place DESC LIMIT 1 OFFSET $2)",
        );
        trim.bind(notifier.as_str())
            .bind(MAX_WAITING)
            .execute(&mut self.transaction)
            .await
            .map(drop)
    }

    pub(crate) async fn remove_deliveries(&mut self, notifier: &ObjectName) -> Result<(), Error> {
        let delete = query("DELETE FROM deliveries WHERE notifier = $1").bind(notifier.as_str());
        delete.execute(&mut self.transaction).await.map(drop)
    }
}

impl Store {
    /// Returns the oldest event that waits for a Notifier.
    pub async fn next_delivery(&self, notifier: &ObjectName) -> Result<Option<Delivery>, Error> {
        let select = query("SELECT * FROM deliveries WHERE notifier = $1 ORDER BY place LIMIT 1");
        let row = select.bind(notifier.as_str()).fetch_optional(&self.pool).await?;
        row.map(|row| {
            Ok(Delivery {
                place: rows::number(&row, "place")?,
                event: rows::json(&row, "event").ok(),
            })
        })
        .transpose()
    }

    /// Removes an event from a Notifier's queue.
    pub async fn finish_delivery(&self, notifier: &ObjectName, place: i64) -> Result<(), Error> {
        let delete = query("DELETE FROM deliveries WHERE notifier = $1 AND place = $2");
        delete.bind(notifier.as_str()).bind(place).execute(&self.pool).await.map(drop)
    }

    /// Counts the events that wait for a Notifier.
    pub async fn waiting_deliveries(&self, notifier: &ObjectName) -> Result<usize, Error> {
        let count =
            query("SELECT COUNT(*) FROM deliveries WHERE notifier = $1").bind(notifier.as_str());
        Ok(count.fetch_number(&self.pool).await?.try_into().unwrap_or_default())
    }
}
