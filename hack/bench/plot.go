package main

import (
	"fmt"
	"math"
	"time"
)

// bar is one call's medians.
type bar struct {
	name         string
	kdumgr, helm time.Duration
}

// draw returns an SVG with a line for each call from kdumgr's time to the faster Helm's, on a logarithmic scale.
func draw(bars []bar) []byte {
	const left, decade, top, step = 190, 150, 50, 24
	x := func(d time.Duration) float64 { return left + decade*math.Log10(d.Seconds()*1000) }
	bottom := top + step*len(bars)
	svg := fmt.Appendf(nil,
		`<svg xmlns="http://www.w3.org/2000/svg" width="860" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="22">Median time of a call: <tspan fill="#0b6fb8">● kdumgr</tspan> and <tspan fill="#b85c0b">● the faster Helm</tspan></text>
`, bottom+24, left)
	for tick := time.Millisecond; tick <= 10*time.Second; tick *= 10 {
		svg = fmt.Appendf(svg, `<path d="M%.0f %d V%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%s</text>`+"\n",
			x(tick), top-14, bottom-8, bottom+10, tick)
	}
	for i, b := range bars {
		y := top + step*i
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-10, y+4, b.name)
		svg = fmt.Appendf(svg, `<path d="M%.0f %d H%.0f" stroke="#999"/>`, x(b.kdumgr), y, x(b.helm))
		svg = fmt.Appendf(svg, `<circle cx="%.0f" cy="%d" r="5" fill="#0b6fb8"/><circle cx="%.0f" cy="%[2]d" r="5" fill="#b85c0b"/>`,
			x(b.kdumgr), y, x(b.helm))
		svg = fmt.Appendf(svg, `<text x="%.0f" y="%d">%s</text>`+"\n", x(max(b.helm, b.kdumgr))+10, y+4,
			timesAsFast(ratio(b.helm, b.kdumgr)))
	}
	return append(svg, "</svg>\n"...)
}
