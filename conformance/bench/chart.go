package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// chart draws each cell's CPU as a share of the best peer's, in SVG. It is empty if no peer ran.
func chart(all []comparison) string {
	rows := slices.DeleteFunc(slices.Clone(all), func(c comparison) bool { return c.measure != cpuMeasure || c.theirs == 0 })
	if len(rows) == 0 {
		return ""
	}
	const left, whole, top, step, width = 200, 340, 76, 22, 820
	x := func(ratio float64) float64 { return left + whole*min(ratio, 1.1) }
	bottom := top + step*len(rows)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#222">
<title>CPU per message, as a share of the best peer's</title>
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-size="16" font-weight="bold">CPU per message, as a share of the best peer's</text>
<text x="12" y="44">Shorter is better. The black mark is the target; a bar that passes it is orange. @ is a listener.</text>
`, width, bottom+12)
	for _, ratio := range []float64{0, 0.25, 0.5, 0.75, 1} {
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#ccc"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%g</text>`+"\n", x(ratio), top-4, bottom, top-9, ratio)
	}
	for i, c := range rows {
		y, color := top+i*step, "#2b6cb0"
		if c.ratio() > c.bound {
			color = "#dd6b20"
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+14, html.EscapeString(c.subject))
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>`, left, y+3, x(c.ratio())-left, color)
		fmt.Fprintf(&svg, `<path d="M%.0f %dv20" stroke="#000" stroke-width="2"/>`, x(c.bound), y)
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d">%.2f of %s</text>`+"\n", x(1.1)+8, y+14, c.ratio(), html.EscapeString(c.rival))
	}
	return svg.String() + "</svg>\n"
}
