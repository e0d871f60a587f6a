//! `delpaths` as jq has it: all paths name places in the input as it was, and a missing one is left alone.

use std::rc::Rc;

use super::{
    fuel::burn,
    paths::places,
    value::{Error, Val},
};

pub fn delete_paths(value: Val, paths: Val) -> Result<Val, Error> {
    let paths: Vec<&[Val]> = steps(&paths)?.iter().map(steps).collect::<Result<_, _>>()?;
    Ok(delete(value, &paths)?.unwrap_or(Val::Null))
}

fn steps(path: &Val) -> Result<&[Val], Error> {
    if let Val::Array(steps) = path { Ok(&steps.items) } else { Err(Error::typ(path.clone(), "array")) }
}

/// `None` if the value itself goes.
fn delete(value: Val, paths: &[&[Val]]) -> Result<Option<Val>, Error> {
    burn(paths.len() as u64);
    if paths.iter().any(|path| path.is_empty()) {
        return Ok(None);
    }
    let members = match &value {
        Val::Array(array) if !paths.is_empty() => array.items.len(),
        Val::Object(object) if !paths.is_empty() => object.items.len(),
        _ if paths.is_empty() || value == Val::Null => return Ok(Some(value)),
        _ => return Err(Error::index(value, paths[0][0].clone())),
    };
    let mut below: Vec<Vec<&[Val]>> = vec![Vec::new(); members];
    for path in paths {
        for place in places(&value, &path[0])? {
            burn(1);
            below[place].push(&path[1..]);
        }
    }
    match value {
        Val::Array(array) => {
            let items = Rc::unwrap_or_clone(array).items.into_iter().zip(below);
            items
                .filter_map(|(item, paths)| delete(item, &paths).transpose())
                .collect::<Result<Val, _>>()
                .map(Some)
        }
        Val::Object(object) => {
            let members = Rc::unwrap_or_clone(object).items.into_iter().zip(below);
            let kept = members.filter_map(|((key, item), paths)| {
                delete(item, &paths).map(|item| Some((key, item?))).transpose()
            });
            Ok(Some(Val::object(kept.collect::<Result<Vec<_>, _>>()?)))
        }
        _ => Ok(Some(value)),
    }
}
