# Break a goal into tasks, and work through them with a tool.
#   flowcore run examples/plan_then_work.yaml --set goal="Find the cost of 12 bolts at 35 cents each."

state:
  goal: str

nodes:
  plan:
    kind: plan
  brief:
    kind: template
    template: "{goal}\nFollow this plan: {tasks}"
    out: question
  work:
    kind: react
    tools: [std.calculator]
    max_iters: 4
