# It waits for the end of its input, so that a rule can be added meanwhile.
echo ready
cat >/dev/null
echo "$PWD $MODE $REGION $EDITOR $(cat /data/file secret.txt)"
echo run >>~/visits
cat ~/visits
for url in http://a.test http://a.test:7001 http://ads.a.test http://b.test http://late.b.test \
    https://api.a.test/v1/models https://api.a.test/admin \
    "https://api.a.test/repo/info/refs?service=git-upload-pack" https://203.0.113.10; do
    curl -s -o /dev/null "$url"
done
curl -s -o /dev/null -H 'Host: b a d' http://a.test
dig +short c.test c.test c.test >/dev/null
exit 3
