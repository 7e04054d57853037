//! Bounds what a schema's references can cost.
//!
//! The validator recurses along references, so a long chain of them overflows the stack. It decides
//! validity in polynomial time, but listing the mistakes takes time exponential in the nesting of unions.

use jsonschema::{Draft, ReferencingError, Registry};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

/// Subschemas that lead to one another without moving on to a part of the value.
const MAX_CHAIN: usize = 16;
/// Pairs of a subschema and a value that may be visited to list mistakes.
const EXPLAIN_BUDGET: usize = 100_000;

const SAME_VALUE: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
const SAME_VALUE_BY_KEY: [&str; 2] = ["dependentSchemas", "dependencies"];
const ANY_PART: [&str; 8] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
];

/// The subschemas as a graph, with references resolved. The root is node 0.
pub(super) struct Shape(Vec<Node>);

#[derive(Default)]
struct Node {
    same_value: Vec<usize>,
    properties: FxHashMap<String, usize>,
    any_part: Vec<usize>,
}

impl Shape {
    pub(super) fn of(schema: &Value) -> Result<Shape, String> {
        let (shape, dynamic_anchors) = Shape::resolve(schema).map_err(|error| error.to_string())?;
        // A jump to a dynamic anchor is not in the graph. With one name, a second jump is a cycle.
        if dynamic_anchors > 1 {
            return Err("it uses more than one dynamic anchor".to_owned());
        }
        let mut lengths = vec![None; shape.0.len()];
        if (0..shape.0.len()).any(|node| shape.chain_length(node, MAX_CHAIN, &mut lengths).is_none()) {
            return Err(format!("its references form a cycle, or a chain longer than {MAX_CHAIN}"));
        }
        Ok(shape)
    }

    pub(super) fn is_cheap_to_explain(&self, value: &Value) -> bool {
        let mut to_visit = vec![(0, value)];
        let mut visited = 0;
        while let Some((node, value)) = to_visit.pop() {
            let node = &self.0[node];
            let members = value.as_object().into_iter().flatten();
            let parts = members.clone().map(|(_, part)| part).chain(value.as_array().into_iter().flatten());
            let same = node.same_value.iter().map(|&next| (next, value));
            let named = members.filter_map(|(key, part)| Some((*node.properties.get(key)?, part)));
            let any = node.any_part.iter().flat_map(|&next| parts.clone().map(move |part| (next, part)));
            to_visit.extend(same.chain(named).chain(any).take(EXPLAIN_BUDGET));
            visited += 1;
            if visited + to_visit.len() > EXPLAIN_BUDGET {
                return false;
            }
        }
        true
    }

    fn chain_length(&self, node: usize, allowed: usize, known: &mut [Option<usize>]) -> Option<usize> {
        if known[node].is_none() {
            let rest = allowed.checked_sub(1)?;
            let mut longest = 0;
            for &next in &self.0[node].same_value {
                longest = longest.max(self.chain_length(next, rest, known)?);
            }
            known[node] = Some(longest + 1);
        }
        known[node].filter(|&length| length <= allowed)
    }

    fn resolve(root: &Value) -> Result<(Shape, usize), ReferencingError> {
        const BASE: &str = "json-schema:///";
        let draft = Draft::default().detect(root);
        let registry = Registry::new().draft(draft).add(BASE, draft.create_resource_ref(root))?.prepare()?;
        let resolver = registry.resolver(jsonschema::uri::from_str(BASE)?);

        let mut found = vec![(root, resolver.in_subresource(draft.create_resource_ref(root))?)];
        let mut positions = FxHashMap::from_iter([(std::ptr::from_ref(root), 0)]);
        let mut dynamic_anchors = FxHashSet::default();
        let mut nodes = Vec::new();
        while let Some((schema, resolver)) = found.get(nodes.len()).cloned() {
            let mut position = |subschema, resolver| {
                *positions.entry(std::ptr::from_ref(subschema)).or_insert_with(|| {
                    found.push((subschema, resolver));
                    found.len() - 1
                })
            };
            let mut node = Node::default();
            for (keyword, value) in schema.as_object().into_iter().flatten() {
                let keyword = keyword.as_str();
                if let ("$ref" | "$dynamicRef" | "$recursiveRef", Some(reference)) = (keyword, value.as_str())
                {
                    let (target, resolver, _) = resolver.lookup(reference)?.into_inner();
                    node.same_value.push(position(target, resolver));
                } else if matches!(keyword, "$dynamicAnchor" | "$recursiveAnchor") {
                    dynamic_anchors.insert(value.as_str());
                }
                for (key, subschema) in subschemas(keyword, value) {
                    let next =
                        position(subschema, resolver.in_subresource(draft.create_resource_ref(subschema))?);
                    match keyword {
                        "$defs" | "definitions" => {}
                        "properties" => _ = node.properties.insert(key.to_owned(), next),
                        _ if keyword == "patternProperties" || ANY_PART.contains(&keyword) => {
                            node.any_part.push(next)
                        }
                        _ => node.same_value.push(next),
                    }
                }
            }
            nodes.push(node);
        }
        Ok((Shape(nodes), dynamic_anchors.len()))
    }
}

/// The schemas under one keyword, each with its key if it has one.
fn subschemas<'a>(keyword: &str, value: &'a Value) -> Vec<(&'a str, &'a Value)> {
    let is_keyed = matches!(keyword, "properties" | "patternProperties" | "$defs" | "definitions")
        || SAME_VALUE_BY_KEY.contains(&keyword);
    match value {
        Value::Object(schemas) if is_keyed => {
            schemas.iter().map(|(key, schema)| (key.as_str(), schema)).collect()
        }
        _ if !SAME_VALUE.contains(&keyword) && !ANY_PART.contains(&keyword) => Vec::new(),
        Value::Array(schemas) => schemas.iter().map(|schema| ("", schema)).collect(),
        schema => vec![("", schema)],
    }
}
