# Sort a ticket, and handle each sort in its own way.
#   flowcore run examples/triage.yaml --set text="I was charged twice for order 1042."

state:
  text: str
  verdict: {route: true}

nodes:
  sort:
    kind: classify
    labels: [billing, bug, spam]
  find-order:
    kind: extract
    fields: {order: int}
  to-billing:
    kind: template
    template: "For billing: order {order}. {text}"
    out: note
  digest:
    kind: summarize
    instructions: Summarize this bug report in one sentence.
  to-engineering:
    kind: template
    template: "For engineering: {summary}"
    out: note

# A node with no route goes on to the next one.
routes:
  sort: {billing: find-order, bug: digest, spam: done}
  to-billing: done
