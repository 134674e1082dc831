for (const table of document.querySelectorAll("table")) {
  const heads = [...table.tHead.rows[table.tHead.rows.length - 1].cells];
  heads.forEach((head, column) => head.firstChild.addEventListener("click", () => {
    const first = column ? "descending" : "ascending";
    const order = head.ariaSort !== first ? first : column ? "ascending" : "descending";
    heads.forEach(other => other.ariaSort = other === head ? order : null);
    const sign = order === "ascending" ? 1 : -1;
    const compare = (x, y) => {
      const [a, b] = [x, y].map(row => row.cells[column].dataset.value);
      if (a && b) return sign * (a - b);
      if (a || b) return a ? -1 : 1;
      const [p, q] = [x, y].map(row => row.cells[column].textContent);
      return sign * p.localeCompare(q, undefined, {numeric: true});
    };
    for (const body of table.tBodies) body.append(...[...body.rows].sort(compare));
  }));
}
