"""What a finding says of a fault."""


def text_of(finding):
    return "\n".join([finding.headline, *finding.evidence, finding.help])
