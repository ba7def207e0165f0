use super::*;

fn organisations(text: &str) -> Vec<String> {
    let contents = read_organisations(text).unwrap_or_else(|error| panic!("{error}: {text}"));
    contents.entries.iter().map(|entry| format!("{}={}", entry.name, entry.domains.join("+"))).collect()
}

#[test]
fn a_spreadsheet_gives_the_same_entries_however_it_was_saved() {
    for text in [
        "name,domain\n\"Acme, Inc.\",acme.example\nMüller,\n",
        "Supplier list 2026;;\n;;\nContact name;Company Name;Website\nA;Acme, Inc.;https://www.acme.example/\nB;Müller;n/a\n;;\n",
        "sep=,\n\"Domain\",\"Supplier\"\n\"ACME.example\",\" Acme, Inc. \"\n,Müller\nDomain,Supplier\n",
        "#, Name, Domain\r\n1, \"Acme, Inc.\", acme.example\r\n2, \"Mül\"ler,\r\n",
        "Firma\tWebseite\nAcme, Inc.\tacme.example\nMüller\n",
    ] {
        assert_eq!(organisations(text), ["Acme, Inc.=acme.example", "Müller="], "{text}");
    }
    for text in ["# ours\nAcme, Inc.\n\nb.example\n", "Name\nAcme, Inc.\nb.example\n"] {
        assert_eq!(organisations(text), ["=b.example", "Acme, Inc.="]);
    }
}

#[test]
fn an_ambiguous_or_empty_file_is_refused_with_its_cause() {
    for (text, cause) in [
        ("Acme,acme.example\nBeta,beta.example\n", "no heading says which is which"),
        ("name,domain\nAcme, Inc.,acme.example\n", "more cells than there are headings"),
        ("name,domain\n\"Foo,\nAcme,acme.example\n", "line 2 opens a quote that it does not close"),
        ("name,domain\n", "it has no entry"),
        ("PK\u{3}\u{4}\u{14}\0", "save it as text or CSV"),
    ] {
        let error = read_organisations(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn every_syntax_of_an_asset_file_gives_the_vendor_and_the_product() {
    let cpe = "cpe:2.3:a:apache:tomcat:9.0.1:*:*:*:*:*:*:*";
    for text in [
        "Hostname;Publisher;Software Name;Version\nweb;apache;tomcat;9.0.1\n".to_owned(),
        format!("{cpe}\n"),
        "cpe:/a:apache:tomcat:9.0.1\n".into(),
        format!("host,cpe\nweb,{cpe}\n"),
        format!(r#"{{"bomFormat":"CycloneDX","components":[{{"components":[{{"name":"x","cpe":"{cpe}"}}]}}]}}"#),
        r#"{"bomFormat":"CycloneDX","components":[{"name":"tomcat","version":"9.0.1","supplier":{"name":"apache"}}]}"#.into(),
        format!("<bom xmlns='urn:a'><components><component><name>x</name><cpe>{cpe}</cpe></component></components></bom>"),
        format!(r#"{{"spdxVersion":"SPDX-2.3","packages":[{{"name":"x","externalRefs":[{{"referenceLocator":"{cpe}"}}]}}]}}"#),
        format!("SPDXVersion: SPDX-2.3\nPackageName: x\nExternalRef: SECURITY cpe23Type {cpe}\n"),
    ] {
        let assets = read_assets(&text).unwrap().entries;
        let read = Vec::from_iter(assets.iter().map(|asset| [&asset.vendor, &asset.product, &asset.version]));
        assert_eq!(read, [["apache", "tomcat", "9.0.1"]], "{text}");
    }
}
