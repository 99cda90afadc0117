from harness import ExitRule, Knob


class Short(ExitRule):
    knob = Knob(name="tokens per layer", exit_when="<", low=0, high=512)

    def measure(self, seen):
        return (seen.lengths + seen.hashes) / len(seen.logits)
