"""Headings under which a wiki lists its sources and links."""

import re

_BACK_MATTER = frozenset(
    re.split(
        r",\s*",
        """references, reference, notes, footnotes, endnotes, citations, sources, bibliography, works cited,
        further reading, external links, external link, see also, literature, general references, cited sources,
        cited works, primary sources, secondary sources, additional reading, explanatory notes, other websites,
        related pages, translations, anagrams,
        einzelnachweise, weblinks, literatur, quellen, anmerkungen, siehe auch,
        références, liens externes, bibliographie, voir aussi, articles connexes, annexes,
        referencias, enlaces externos, bibliografía, véase también, notas,
        note, bibliografia, collegamenti esterni, voci correlate, altri progetti,
        referências, ligações externas, ver também, externe links, zie ook, referenties, bronnen,
        przypisy, linki zewnętrzne, zobacz też, referenser, källor, externa länkar, se även,
        примечания, литература, ссылки, источники, см. также, примітки, посилання, джерела, див. також,
        източници, бележки, външни препратки, вижте също,
        脚注, 出典, 参考文献, 関連項目, 外部リンク, 參考文獻, 参考资料, 參考資料, 外部链接, 外部連結, 参见, 參見""",
    )
)
_CONJUNCTION = re.compile(r",? (?:and|&|et|und|y) |, ")


def is_back_matter(heading: str) -> bool:
    return _BACK_MATTER.issuperset(_CONJUNCTION.split(heading.lower().rstrip(":.")))
