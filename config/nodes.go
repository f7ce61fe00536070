package config

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

type pair struct{ key, value *yaml.Node }

// maxMerges bounds the mappings that one mapping pulls in through <<, which could otherwise multiply or loop.
const maxMerges = 100

// pairs returns a mapping's entries in order, then those that it merges in. An absent or empty node has none.
func (d decoder) pairs(node *yaml.Node) ([]pair, error) {
	var pairs []pair
	owner := map[string]int{} // which mapping of the queue gave each key
	for queue, n := []*yaml.Node{node}, 0; n < len(queue); n++ {
		mapping := queue[n]
		switch {
		case mapping == nil || isNull(mapping):
			continue
		case mapping.Kind != yaml.MappingNode:
			return nil, d.errorf(mapping, "expected names and values, as in {name: value}")
		case len(queue) > maxMerges:
			return nil, d.errorf(node, "more than %d mappings are merged here", maxMerges)
		}
		for entry := range slices.Chunk(mapping.Content, 2) {
			key, value := resolve(entry[0]), resolve(entry[1])
			switch from, given := owner[key.Value]; {
			case key.Tag == "!!merge":
				queue = slices.Insert(queue, n+1, items(value)...)
			case !given:
				pairs, owner[key.Value] = append(pairs, pair{key, value}), n
			case from == n:
				return nil, d.errorf(key, "%q is given twice", key.Value)
			}
		}
	}
	return pairs, nil
}

// find returns the value of a key, or nil.
func find(pairs []pair, key string) *yaml.Node {
	if i := slices.IndexFunc(pairs, func(p pair) bool { return p.key.Value == key }); i >= 0 {
		return pairs[i].value
	}
	return nil
}

// items returns the elements of a list, or the node alone.
func items(node *yaml.Node) []*yaml.Node {
	if node.Kind != yaml.SequenceNode {
		return []*yaml.Node{node}
	}
	all := make([]*yaml.Node, len(node.Content))
	for i, item := range node.Content {
		all[i] = resolve(item)
	}
	return all
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func scalar(text string, line int) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text, Line: line}
}
