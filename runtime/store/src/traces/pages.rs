//! Finds rows in a database's pages without SQLite, which cannot reach any if the schema or a table's root is damaged.
//!
//! The layout is that of <https://www.sqlite.org/fileformat2.html>. Nothing in the file is trusted.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use rusqlite::types::Value;

use crate::sqlite::PAGE_BYTES;

const PAGE: usize = PAGE_BYTES as usize;
const TABLE_LEAF: u8 = 13;
/// Where the file's header names the first page of the list of free ones.
const FREE_LIST_OFFSET: usize = 32;
/// A row of more than this has only its start in the leaf, and the rest in a chain of pages...
const MAX_LOCAL: usize = PAGE - 35;
/// ...and that start is at least this long.
const MIN_LOCAL: usize = (PAGE - 12) * 32 / 255 - 23;
const MAX_ROW_BYTES: usize = 16 << 20;

/// The rowid and the values of every row that can be read, of whatever table.
pub(super) fn rows(file: &File) -> impl Iterator<Item = (i64, Vec<Value>)> {
    let (free, length) = (free_pages(file), file.metadata().map_or(0, |file| file.len()));
    let in_use = (2..=(length / PAGE as u64) as usize).filter(move |number| !free.contains(number));
    let leaves = in_use.filter_map(|number| page(file, number)).filter(|page| page[0] == TABLE_LEAF);
    leaves.flat_map(move |leaf| {
        (0..number(&leaf, 3, 2).unwrap_or(0).min(PAGE / 2))
            .filter_map(move |cell| row(file, leaf.get(number(&leaf, 8 + 2 * cell, 2)?..)?))
    })
}

/// Pages count from 1.
fn page(file: &File, number: usize) -> Option<Vec<u8>> {
    let mut page = vec![0; PAGE];
    file.read_exact_at(&mut page, number.checked_sub(1)? as u64 * PAGE as u64).ok().map(|()| page)
}

/// These may still hold rows that were deleted.
fn free_pages(file: &File) -> HashSet<usize> {
    let mut free = HashSet::new();
    let mut next = page(file, 1).and_then(|first| number(&first, FREE_LIST_OFFSET, 4));
    while let Some(list) = next.filter(|list| free.insert(*list)).and_then(|list| page(file, list)) {
        let count = number(&list, 4, 4).unwrap_or(0);
        free.extend((0..count).map_while(|index| number(&list, 8 + 4 * index, 4)));
        next = number(&list, 0, 4);
    }
    free
}

fn row(file: &File, mut cell: &[u8]) -> Option<(i64, Vec<Value>)> {
    let size = usize::try_from(varint(&mut cell)?).ok().filter(|size| *size <= MAX_ROW_BYTES)?;
    let rowid = varint(&mut cell)?.cast_signed();
    let local = match size {
        ..=MAX_LOCAL => size,
        _ => Some(MIN_LOCAL + (size - MIN_LOCAL) % (PAGE - 4))
            .filter(|it| *it <= MAX_LOCAL)
            .unwrap_or(MIN_LOCAL),
    };
    let (mut record, mut next) = (cell.get(..local)?.to_vec(), number(cell, local, 4));
    while record.len() < size {
        let more = page(file, next?)?;
        record.extend_from_slice(&more[4..]);
        next = number(&more, 0, 4);
    }
    Some((rowid, values(&record[..size])?))
}

fn values(record: &[u8]) -> Option<Vec<Value>> {
    let (mut types, mut data) = record.split_at_checked(varint(&mut &*record)?.try_into().ok()?)?;
    varint(&mut types)?;
    let mut values = Vec::new();
    while !types.is_empty() {
        let mut take = |length: u64| data.split_off(..usize::try_from(length).ok()?);
        values.push(match varint(&mut types)? {
            0 => Value::Null,
            kind @ 1..=6 => {
                let bytes = take([1, 2, 3, 4, 6, 8][kind as usize - 1])?;
                let sign = i64::from(bytes[0].cast_signed() >> 7);
                Value::Integer(bytes.iter().fold(sign, |sum, byte| sum << 8 | i64::from(*byte)))
            }
            kind @ 8..=9 => Value::Integer(kind.cast_signed() - 8),
            // No table here has a column of reals.
            7 | 10 | 11 => return None,
            kind if kind % 2 == 0 => Value::Blob(take((kind - 12) / 2)?.to_vec()),
            kind => Value::Text(String::from_utf8(take((kind - 13) / 2)?.to_vec()).ok()?),
        });
    }
    Some(values)
}

/// A big-endian number of `length` bytes.
fn number(bytes: &[u8], offset: usize, length: usize) -> Option<usize> {
    Some(bytes.get(offset..offset + length)?.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = bytes.split_off_first()?;
        value = value << 7 | u64::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    Some(value << 8 | u64::from(*bytes.split_off_first()?))
}
