"""The gate's verdict as a summary for a pull request, and as JUnit XML."""

from collections import Counter
from xml.etree import ElementTree

from reports.gate import Finding, Verdict
from reports.markup import Group, Table, escape_markdown, shown, written

MOST_SHOWN = 20


def verdict_markdown(verdict: Verdict) -> str:
    """What regressed, what went past its tolerance but could be chance, and what was left out."""
    count, kinds = len(verdict.regressions), Counter(finding.kind for finding in verdict.findings)
    title = f"accelbench: {count} regression{'s' * (count > 1)}" if count else "accelbench: no regression"
    doubtful = [finding for finding in verdict.findings if finding.exceeds and not finding.regressed]
    groups = [
        Group.plain(f"{heading} ({len(findings)})", map(_cells, findings[:MOST_SHOWN]))
        for heading, findings in (("Regressed", verdict.regressions), ("Could be chance", doubtful))
        if findings
    ]
    notes = [f"Rows compared: {kinds['score']} by score and FLOPs, {kinds['latency']} by the clock."]
    notes += [f"Clocks left out. {reason}." for reason in verdict.clocks_left_out] + verdict.notes
    notes += [f"The first {MOST_SHOWN} of each kind are shown."] * (max(count, len(doubtful)) > MOST_SHOWN)
    if groups:
        return written(
            [Table(title, ["Row", "Task", "Check", "Change [95% interval]", "p"], groups, notes)], "markdown"
        )
    return "\n".join([f"**{title}**", "", *(f"- {escape_markdown(note)}" for note in notes), ""])


def verdict_junit(verdict: Verdict) -> str:
    """A test case for each comparison, and a skipped one wherever clocks were left out."""
    skipped = len(verdict.clocks_left_out)
    counts = {"tests": len(verdict.findings) + skipped, "failures": len(verdict.regressions), "skipped": skipped}
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name="accelbench", errors=0, **counts)
    for finding in verdict.findings:
        case = _add(suite, "testcase", classname=finding.column, name=f"{finding.line}: {finding.kind}")
        if finding.regressed:
            _add(case, "failure", message=finding.text, type=finding.kind)
    for reason in verdict.clocks_left_out:
        _add(_add(suite, "testcase", classname=reason.partition(":")[0], name="clocks"), "skipped", message=reason)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _cells(finding: Finding) -> list[str]:
    return [finding.line, finding.column, finding.kind, finding.text, shown(finding.p_value, ".2g")]


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    # XML has no place for control characters, which an error's text may hold.
    texts = {key: "".join(filter(str.isprintable, str(value))) for key, value in attributes.items()}
    return ElementTree.SubElement(parent, tag, texts)
